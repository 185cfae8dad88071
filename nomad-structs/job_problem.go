package structs

import (
	"cmp"
	"errors"
	"fmt"
	"reflect"
	"slices"
	"strings"
)

//msgp:ignore JobProblem

// JobProblem is one thing wrong with a job, and where it is.
type JobProblem struct {
	Path     string // in the JSON form: TaskGroups[0].Tasks[1].Driver
	Location string // in a job file's words: group "app" > task "web" > driver
	Message  string
}

func (p *JobProblem) Error() string {
	if p.Location == "" {
		return p.Message
	}
	return p.Location + ": " + p.Message
}

// Problem places message at field, which points to a block of j or to one of its fields,
// such as task or &task.Driver. Any other pointer stands for the job as a whole.
func (j *Job) Problem(field any, message string) *JobProblem {
	problem := &JobProblem{Message: message}
	if target := reflect.ValueOf(field); target.Kind() == reflect.Pointer {
		path, location, _ := locate(reflect.ValueOf(j).Elem(), target)
		problem.Path = strings.TrimPrefix(path, ".")
		problem.Location = strings.TrimPrefix(location, " > ")
	}
	return problem
}

// locate searches for target below v. Paths cost nothing until there is a problem to report.
func locate(v, target reflect.Value) (path, location string, found bool) {
	if v.CanAddr() && v.Type() == target.Type().Elem() && v.Addr().Pointer() == target.Pointer() {
		return "", "", true
	}
	switch v.Kind() {
	case reflect.Pointer:
		if !v.IsNil() {
			return locate(v.Elem(), target)
		}
	case reflect.Slice:
		for i := range v.Len() {
			path, location, found = locate(v.Index(i), target)
			if found {
				return fmt.Sprintf("[%d]%s", i, path), blockLabel(v.Index(i)) + location, true
			}
		}
	case reflect.Map:
		for key, item := range v.Seq2() {
			path, location, found = locate(item, target)
			if found {
				return "." + key.String() + path, blockLabel(item) + location, true
			}
		}
	case reflect.Struct:
		for i := range v.NumField() {
			path, location, found = locate(v.Field(i), target)
			if found {
				field := v.Type().Field(i)
				name, _, _ := strings.Cut(field.Tag.Get("hcl"), ",")
				return "." + field.Name + path, " > " + cmp.Or(name, field.Name) + location, true
			}
		}
	}
	return "", "", false
}

func blockLabel(block reflect.Value) string {
	block = reflect.Indirect(block)
	if block.Kind() != reflect.Struct || !strings.HasSuffix(block.Type().Field(0).Tag.Get("hcl"), ",label") {
		return ""
	}
	return fmt.Sprintf(" %q", block.Field(0).String())
}

// maxProblems bounds the work and the answer for a job that is wrong throughout.
const maxProblems = 100

// validator collects the problems of one job.
type validator struct {
	job      *Job
	problems []error
}

func (v *validator) reportf(field any, format string, args ...any) {
	switch {
	case len(v.problems) < maxProblems:
		v.problems = append(v.problems, v.job.Problem(field, fmt.Sprintf(format, args...)))
	case len(v.problems) == maxProblems:
		v.problems = append(v.problems, &JobProblem{Message: "the job has more problems than are listed here"})
	}
}

func (v *validator) err() error { return errors.Join(v.problems...) }

func (v *validator) require(field *string, block, name string) {
	if *field == "" {
		v.reportf(field, "the %s has no %s: add %s = \"...\"", block, name, name)
	}
}

// oneOf reports a value outside allowed, in which "" permits leaving it out.
func (v *validator) oneOf(field *string, name string, allowed ...string) bool {
	if slices.Contains(allowed, *field) {
		return true
	}
	var quoted []string
	for _, choice := range allowed {
		if choice != "" {
			quoted = append(quoted, fmt.Sprintf("%q", choice))
		}
	}
	last := len(quoted) - 1
	choices := strings.Join(quoted[:last], ", ") + " or " + quoted[last]
	if *field == "" {
		v.reportf(field, "%s is missing: set it to %s", name, choices)
	} else {
		v.reportf(field, "%s must be %s, not %q", name, choices, *field)
	}
	return false
}

// between reports a number or duration outside its bounds; like atLeast, it passes a nil field.
func between[T cmp.Ordered](v *validator, field *T, name string, least, most T) {
	if field != nil && (*field < least || *field > most) {
		v.reportf(field, "%s must be between %v and %v, not %v", name, least, most, *field)
	}
}

func atLeast[T cmp.Ordered](v *validator, field *T, name string, least T) {
	var zero T
	switch {
	case field == nil || *field >= least:
	case least == zero:
		v.reportf(field, "%s cannot be negative, and is %v", name, *field)
	default:
		v.reportf(field, "%s must be at least %v, not %v", name, least, *field)
	}
}

// nameSet finds names that are used twice.
type nameSet map[string]struct{}

func (s nameSet) repeats(name string) bool {
	_, seen := s[name]
	s[name] = struct{}{}
	return seen
}
