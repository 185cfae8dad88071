package jobfile

import (
	"cmp"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/hashicorp/hcl/v2"

	"github.com/berth-scheduler/berth/internal/base/suggest"
)

const maxProblems = 100

// problem is a mistake at a line of a file; line 0 stands for a flag or the whole file.
type problem struct {
	file    string
	line    int
	message string
}

func (p problem) Error() string {
	if p.line == 0 {
		return p.file + ": " + p.message
	}
	return fmt.Sprintf("%s:%d: %s", p.file, p.line, p.message)
}

type problems []problem

// add drops repeats, which dynamic blocks and inherited policies produce.
func (ps *problems) add(file string, line int, message string) {
	if p := (problem{file, line, message}); len(*ps) < maxProblems && !slices.Contains(*ps, p) {
		*ps = append(*ps, p)
	}
}

func (ps *problems) addf(at hcl.Range, format string, args ...any) {
	ps.add(at.Filename, at.Start.Line, fmt.Sprintf(format, args...))
}

// addDiagnostics takes over HCL's errors, placing at fallback those that have no place.
func (ps *problems) addDiagnostics(diags hcl.Diagnostics, fallback hcl.Range) {
	for _, diag := range diags {
		if diag.Severity == hcl.DiagError {
			detail, _, _ := strings.Cut(diag.Detail, "\ngoroutine ")
			ps.addf(*cmp.Or(diag.Subject, &fallback), "%s: %s", diag.Summary, strings.Join(strings.Fields(detail), " "))
		}
	}
}

func (ps problems) sorted() problems {
	slices.SortStableFunc(ps, func(a, b problem) int {
		return cmp.Or(cmp.Compare(a.file, b.file), cmp.Compare(a.line, b.line))
	})
	return ps
}

func (ps problems) err() error {
	var all []error
	for _, p := range ps.sorted() {
		all = append(all, p)
	}
	return errors.Join(all...)
}

// didYouMean returns the end of a message about an unknown name: a suggestion, or else otherwise.
func didYouMean(typed string, known []string, otherwise string) string {
	if meant := suggest.Closest(typed, known); meant != "" {
		return fmt.Sprintf(": did you mean %q?", meant)
	}
	return otherwise
}

// positions holds the line of each block and attribute, by the Path of a structs.JobProblem.
type positions map[string]int

// These match a block that a task may have from its group, and one that a group may have from the job.
var (
	fromGroup = regexp.MustCompile(`Tasks\[\d+\]\.(RestartPolicy|Vault|Secrets)\b`)
	fromJob   = regexp.MustCompile(`^TaskGroups\[\d+\]\.(?:(Reschedule)Policy|(Update|Migrate|Vault|Secrets))\b`)
)

// find returns the line of path or, for what the file leaves out, of the block that lacks it.
func (lines positions) find(path string) int {
	for {
		inGroup := fromGroup.ReplaceAllString(path, "$1")
		for _, candidate := range []string{path, inGroup, fromJob.ReplaceAllString(inGroup, "$1$2")} {
			if line, ok := lines[candidate]; ok {
				return line
			}
		}
		if path == "" {
			return 0
		}
		path = path[:max(strings.LastIndexAny(path, ".["), 0)]
	}
}

func childPath(path, name string) string {
	if path == "" {
		return name
	}
	return path + "." + name
}

func itemPath(path string, index int) string {
	return fmt.Sprintf("%s[%d]", path, index)
}
