package runner

import (
	"cmp"
	"encoding/json"
	"fmt"
	"maps"
	"net/url"
	"path"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync"

	"github.com/hashicorp/go-hclog"

	"github.com/berth-scheduler/berth/internal/spec/driver/drivers"
	structs "github.com/berth-scheduler/berth/nomad-structs"
)

// shortestUnused is the length from which a value is hidden although no setting refers
// to it. A shorter one in a message is there by chance.
const shortestUnused = 8

// shortestPrinted is the same for a whole word of what a task prints, which may be any of its variables.
const shortestPrinted = 4

var anyToken = regexp.MustCompile(`eyJ[\w-]+\.eyJ[\w-]+\.[\w-]+`)

// secrets keeps out of an allocation's events, checks and log what its templates put in
// variables, its tokens and its registry passwords. It is safe for concurrent use.
type secrets struct {
	mu    sync.Mutex
	tasks map[string]taskSecrets
}

// taskSecrets has the former values too, with which a start or a check may be under way.
type taskSecrets struct {
	spec            *structs.Task
	current, former map[string]string
}

// learn takes the variables that a task's templates have set.
func (s *secrets) learn(spec *structs.Task, rendered map[string]string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	known := s.tasks[spec.Name]
	if len(rendered) > 0 && !maps.Equal(rendered, known.current) {
		known.current, known.former = rendered, known.current
	}
	known.spec = spec
	s.tasks[spec.Name] = known
}

// match is a secret at text[start:end].
type match struct {
	start, end  int
	replacement string
}

// redact shows ${NAME} in place of a variable's value.
func (s *secrets) redact(text string) string { return s.hide(text, shortestUnused) }

// hide also replaces a word of at least shortestWord bytes that is the value of a variable to which no setting refers.
func (s *secrets) hide(text string, shortestWord int) string {
	text = anyToken.ReplaceAllString(text, "<token>")
	if s == nil {
		return text
	}
	found := s.findIn(text, shortestWord)
	slices.SortFunc(found, func(a, b match) int {
		return cmp.Or(a.start-b.start, b.end-a.end, cmp.Compare(a.replacement, b.replacement))
	})
	var shown strings.Builder
	done := 0
	for _, secret := range found {
		if secret.end > done {
			shown.WriteString(text[done:max(done, secret.start)] + secret.replacement)
			done = secret.end
		}
	}
	return shown.String() + text[done:]
}

func (s *secrets) findIn(text string, shortestWord int) (found []match) {
	s.mu.Lock()
	defer s.mu.Unlock()
	find := func(forms []string, replacement string, counts func(start, end int) bool) {
		for _, form := range slices.Compact(forms) {
			for from := 0; form != ""; {
				ahead := strings.Index(text[from:], form)
				if ahead < 0 {
					break
				}
				start := from + ahead
				from = start + 1
				if counts(start, start+len(form)) {
					from = start + len(form)
					found = append(found, match{start, from, replacement})
				}
			}
		}
	}
	written := sync.OnceValue(s.written)
	for _, task := range s.tasks {
		uses := sync.OnceValue(func() references { return referencesOf(task.spec) })
		for _, variables := range []map[string]string{task.former, task.current} {
			for name, value := range variables {
				find(spellings(value), "${"+name+"}", func(start, end int) bool {
					isWord := len(value) >= shortestWord && !inWord(text, start) && !inWord(text, end)
					return len(value) >= shortestUnused || isWord || uses().mayHavePut(name, text, start, end)
				})
				find(parts(value), "${"+name+"}", func(start, end int) bool { return !strings.Contains(written(), text[start:end]) })
			}
		}
		for _, password := range drivers.Passwords(task.spec) {
			find(append(spellings(password), parts(password)...), drivers.Redacted, func(int, int) bool { return true })
		}
	}
	return found
}

// written returns the tasks as their job has them, which is no secret.
func (s *secrets) written() string {
	var all []byte
	for _, task := range s.tasks {
		text, _ := json.Marshal(task.spec) // it has come as JSON
		all = append(all, text...)
	}
	return string(all)
}

// spellings returns the forms that a value takes in the errors of programs, which quote each other.
func spellings(value string) []string {
	quote := func(text string) string {
		quoted := strconv.Quote(text)
		return quoted[1 : len(quoted)-1]
	}
	asJSON, _ := json.Marshal(value) // no string fails
	forms := []string{
		value, quote(value), quote(quote(value)), string(asJSON[1 : len(asJSON)-1]),
		url.QueryEscape(value), url.PathEscape(value), (&url.URL{Path: value}).EscapedPath(),
	}
	if len(value) < shortestUnused {
		return forms
	}
	return append(forms, strings.ToLower(value), path.Clean(value))
}

// parts takes a value apart as a program does with a volume, a URL or a command line, of which its error names one part.
func parts(value string) []string {
	all := strings.FieldsFunc(value, func(c rune) bool { return strings.ContainsRune(" \t\r\n:,/@?#=", c) })
	return slices.DeleteFunc(all, func(part string) bool { return len(part) < shortestUnused })
}

// redactingLog redacts the errors that it is given, which go under the key "error".
type redactingLog struct {
	hclog.Logger
	secrets *secrets
}

func (l redactingLog) With(args ...any) hclog.Logger {
	return redactingLog{l.Logger.With(args...), l.secrets}
}
func (l redactingLog) Debug(message string, args ...any) { l.Logger.Debug(message, l.redact(args)...) }
func (l redactingLog) Info(message string, args ...any)  { l.Logger.Info(message, l.redact(args)...) }
func (l redactingLog) Warn(message string, args ...any)  { l.Logger.Warn(message, l.redact(args)...) }
func (l redactingLog) Error(message string, args ...any) { l.Logger.Error(message, l.redact(args)...) }

func (l redactingLog) redact(args []any) []any {
	args = slices.Clone(args)
	for i := 1; i < len(args); i += 2 {
		if args[i-1] == "error" {
			args[i] = l.secrets.redact(fmt.Sprint(args[i]))
		}
	}
	return args
}
