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

	"github.com/berth-scheduler/berth/internal/dockerconf"
	structs "github.com/berth-scheduler/berth/nomad-structs"
)

// shortestUnused is the length from which a value is hidden although no setting refers
// to it. A shorter one in a message is there by chance.
const shortestUnused = 8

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

// redact shows ${NAME} in place of a variable's value.
func (s *secrets) redact(text string) string {
	text = anyToken.ReplaceAllString(text, "<token>")
	if s == nil {
		return text
	}
	standIns := map[string]string{}
	s.mu.Lock()
	for _, task := range s.tasks {
		task.findIn(text, standIns)
	}
	s.mu.Unlock()
	var pairs []string
	longestFirst := func(a, b string) int { return cmp.Compare(len(b), len(a)) }
	for _, found := range slices.SortedFunc(maps.Keys(standIns), longestFirst) {
		pairs = append(pairs, found, standIns[found])
	}
	return strings.NewReplacer(pairs...).Replace(text)
}

// findIn adds each spelling of a secret that the text has, with what is to stand for it.
func (t taskSecrets) findIn(text string, standIns map[string]string) {
	find := func(secret, standIn string, counts func() bool) {
		for _, spelling := range spellings(secret) {
			if spelling != "" && strings.Contains(text, spelling) && counts() {
				standIns[spelling] = standIn
			}
		}
	}
	settings := sync.OnceValue(t.settings)
	for _, variables := range []map[string]string{t.former, t.current} {
		for name, value := range variables {
			find(value, "${"+name+"}", func() bool { return len(value) >= shortestUnused || strings.Contains(settings(), name) })
		}
	}
	for _, password := range dockerconf.Passwords(t.spec) {
		find(password, dockerconf.Redacted, func() bool { return true })
	}
}

// settings returns the parts of the task in which it may refer to what its templates set.
func (t taskSecrets) settings() string {
	spec := *t.spec
	spec.Templates = nil
	for _, template := range t.spec.Templates {
		spec.Templates = append(spec.Templates, &structs.Template{ChangeScript: template.ChangeScript})
	}
	text, _ := json.Marshal(&spec) // it has come as JSON
	return string(text)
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
	forms = append(forms, strings.ToLower(value), path.Clean(value))
	// A setting such as a volume, a URL or a command line is taken apart, and an error names one part.
	for part := range strings.FieldsFuncSeq(value, func(c rune) bool { return strings.ContainsRune(" \t\r\n:,/@?#=", c) }) {
		if len(part) >= shortestUnused {
			forms = append(forms, part)
		}
	}
	return forms
}

// discreetLog redacts the errors that it is given, which go under the key "error".
type discreetLog struct {
	hclog.Logger
	secrets *secrets
}

func (l discreetLog) With(args ...any) hclog.Logger {
	return discreetLog{l.Logger.With(args...), l.secrets}
}
func (l discreetLog) Debug(message string, args ...any) { l.Logger.Debug(message, l.redact(args)...) }
func (l discreetLog) Info(message string, args ...any)  { l.Logger.Info(message, l.redact(args)...) }
func (l discreetLog) Warn(message string, args ...any)  { l.Logger.Warn(message, l.redact(args)...) }
func (l discreetLog) Error(message string, args ...any) { l.Logger.Error(message, l.redact(args)...) }

func (l discreetLog) redact(args []any) []any {
	args = slices.Clone(args)
	for i := 1; i < len(args); i += 2 {
		if args[i-1] == "error" {
			args[i] = l.secrets.redact(fmt.Sprint(args[i]))
		}
	}
	return args
}
