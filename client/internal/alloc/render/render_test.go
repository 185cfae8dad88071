package render

import (
	"context"
	"fmt"
	"maps"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/hashicorp/go-hclog"
	"github.com/shoenig/test/must"

	"github.com/berth-scheduler/berth/client/internal/alloc/allocdir"
	"github.com/berth-scheduler/berth/client/internal/alloc/taskenv"
	"github.com/berth-scheduler/berth/internal/api"
	structs "github.com/berth-scheduler/berth/nomad-structs"
)

// stage is a task's directory and servers with variables, each of one item named v.
type stage struct {
	t      *testing.T
	dir    allocdir.Dir
	shared *Shared

	mu      sync.Mutex
	values  map[string]string
	index   int
	changed chan struct{}
	refusal int // the status of every answer, if it is set
	open    int // requests
	state   State
	reads   int
	denied  string // a token
}

func staged(t *testing.T, test func(*stage)) {
	synctest.Test(t, func(t *testing.T) {
		s := &stage{t: t, dir: allocdir.Dir(t.TempDir()), values: map[string]string{}, index: 1, changed: make(chan struct{})}
		s.shared = newShared(s)
		must.NoError(t, s.dir.Build([]string{"web"}))
		test(s)
	})
}

// RoundTrip needs no sockets, so that the tests can run on a fake clock.
func (s *stage) RoundTrip(r *http.Request) (*http.Response, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if changed := s.changed; r.URL.Query().Get("index") == strconv.Itoa(s.index) {
		s.open++
		s.mu.Unlock()
		select {
		case <-changed:
		case <-time.After(blockFor):
		case <-r.Context().Done():
		}
		s.mu.Lock()
		s.open--
		if err := r.Context().Err(); err != nil {
			return nil, err
		}
	}
	w := httptest.NewRecorder()
	w.Header().Set(api.HeaderIndex, strconv.Itoa(s.index))
	may := func(token string) bool { return strings.HasPrefix(token, "jwt") && token != s.denied }
	if r.Header.Get(api.HeaderDecideOnly) != "" {
		marks := ""
		for _, token := range r.Header.Values(api.HeaderOtherTask) {
			marks += map[bool]string{false: "0", true: "1"}[may(token)]
		}
		w.Header().Set(api.HeaderAdmitted, marks)
		w.WriteHeader(http.StatusNoContent)
		return w.Result(), nil
	}
	s.reads++
	switch value, found := s.values[strings.TrimPrefix(r.URL.Path, "/v1/var/")]; {
	case s.refusal != 0:
		w.WriteHeader(s.refusal)
	case !may(r.Header.Get(api.HeaderToken)) || r.URL.Query().Get("namespace") != "team":
		w.WriteHeader(http.StatusForbidden)
	case !found:
		w.WriteHeader(http.StatusNotFound)
	default:
		fmt.Fprintf(w, `{"Items": {"v": %q}}`, value)
	}
	return w.Result(), nil
}

// edit changes the servers' state, and lets a second pass.
func (s *stage) edit(change func()) {
	s.mu.Lock()
	change()
	s.index++
	close(s.changed)
	s.changed = make(chan struct{})
	s.mu.Unlock()
	time.Sleep(time.Second)
}

func (s *stage) put(path, value string) { s.edit(func() { s.values[path] = value }) }

// start gives templates the destinations local/0, local/1 and so on.
func (s *stage) start(known Versions, templates ...*structs.Template) (stop func()) {
	return s.startAs("jwt", "", known, templates...)
}

// startAs starts a task with a token of its own, whose files are in a directory below local.
func (s *stage) startAs(token, dir string, known Versions, templates ...*structs.Template) (stop func()) {
	for i, template := range templates {
		template.DestPath, template.Perms = fmt.Sprint("local/", dir, i), "0640"
	}
	renderer := New(Config{
		Task: "web", Templates: templates, Env: &taskenv.Env{}, Owner: allocdir.Agent, Known: known, Log: hclog.NewNullLogger(),
		Locate: func(path string) (allocdir.Place, error) { return s.dir.Locate("web", allocdir.OnHost, path) },
		API:    API{Shared: s.shared, Namespace: "team", Workload: token, Token: func(context.Context, string) (string, error) { return token, nil }},
	})
	ctx, cancel := context.WithCancel(s.t.Context())
	var running sync.WaitGroup
	running.Go(func() {
		renderer.Run(ctx, func(state State) {
			s.mu.Lock()
			defer s.mu.Unlock()
			s.state = state
		})
	})
	stop = func() {
		cancel()
		running.Wait()
	}
	s.t.Cleanup(stop)
	time.Sleep(time.Second)
	return stop
}

func (s *stage) now() (state State, open int) {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.state, s.open
}

func (s *stage) latest() State {
	state, _ := s.now()
	return state
}

func (s *stage) path(name string) string { return filepath.Join(s.dir.Local("web"), name) }

func (s *stage) read(name string) string {
	content, _ := os.ReadFile(s.path(name))
	return string(content)
}

func text(data string) *structs.Template { return &structs.Template{EmbeddedTmpl: data} }

const showA = `{{ (nomadVar "a").v }}`

func TestFollowsAVariable(t *testing.T) {
	staged(t, func(s *stage) {
		s.start(nil, &structs.Template{EmbeddedTmpl: "A=" + showA, Envvars: true}, &structs.Template{EmbeddedTmpl: showA, Once: true})
		must.Eq(t, []string{`variable "a"`}, s.latest().Missing)
		must.False(t, s.latest().Complete)
		must.FileNotExists(t, s.path("0"))

		s.put("a", "1")
		must.True(t, s.latest().Complete)
		must.FileMode(t, s.path("0"), 0o640)
		s.put("a", "2")
		must.Eq(t, map[string]string{"A": "2"}, s.latest().Env)
		must.Eq(t, "1", s.read("1"))
	})
}

func TestKeepsTheLastGoodContent(t *testing.T) {
	staged(t, func(s *stage) {
		s.put("a", "1")
		s.start(nil, text(`{{ (nomadVar "a").v.Value | parseInt }}`))
		good := s.latest()

		s.edit(func() { s.refusal = http.StatusInternalServerError })
		time.Sleep(time.Hour)
		must.Eq(t, good, s.latest())
		s.edit(func() { s.refusal, s.values["a"] = 0, "no number" })
		time.Sleep(time.Minute)
		must.StrContains(t, s.latest().Problem, "invalid syntax")
		must.False(t, s.latest().Fatal)
		s.edit(func() { delete(s.values, "a") })
		must.Len(t, 1, s.latest().Missing)
		must.Eq(t, "1", s.read("0"))

		s.put("a", "2")
		must.Eq(t, "2", s.read("0"))
		must.Eq(t, "", s.latest().Problem)
	})
}

func TestWaitsForPermission(t *testing.T) {
	staged(t, func(s *stage) {
		s.edit(func() { s.refusal, s.values["a"] = http.StatusForbidden, "1" })
		s.start(nil, text(`{{ nomadVarExists "a" }}`))
		must.StrContains(t, s.latest().Missing[0], "permission denied")
		s.edit(func() { s.refusal = 0 })
		time.Sleep(time.Minute)
		must.Eq(t, "true", s.read("0"))
	})
}

func TestWaitLetsDataSettle(t *testing.T) {
	staged(t, func(s *stage) {
		s.put("a", "first")
		s.start(nil, &structs.Template{EmbeddedTmpl: showA, Wait: &structs.WaitConfig{Min: new(3 * time.Second), Max: new(7500 * time.Millisecond)}})
		for i := range 7 {
			must.Eq(t, "first", s.read("0"))
			s.put("a", strconv.Itoa(i))
		}
		time.Sleep(time.Second)
		must.Eq(t, "6", s.read("0"))

		s.put("a", "passing")
		s.put("a", "6")
		time.Sleep(time.Minute)
		must.Eq(t, "6", s.read("0"))
		s.put("a", "last")
		time.Sleep(3 * time.Second)
		must.Eq(t, "last", s.read("0"))
	})
}

func TestWatchesOnlyWhatIsRead(t *testing.T) {
	staged(t, func(s *stage) {
		s.edit(func() { maps.Copy(s.values, map[string]string{"a": "b", "b": "1", "c": "2"}) })
		s.start(nil, text(`{{ (nomadVar (nomadVar "a").v.Value).v }}`), text(showA))
		s.put("a", "c")
		must.Eq(t, "2", s.read("0"))
		_, open := s.now()
		must.Eq(t, 2, open)
	})
}

func TestNewRendererKeepsWhatIsUnchanged(t *testing.T) {
	staged(t, func(s *stage) {
		s.put("a", "1")
		templates := []*structs.Template{{EmbeddedTmpl: "A=" + showA + "{{ sprig_uuidv4 }}", Envvars: true}, text("plain")}
		s.start(nil, templates...)()
		before := s.latest()
		must.NoError(t, os.Remove(s.path("1")))

		s.edit(func() { s.refusal = http.StatusInternalServerError })
		s.start(before.Versions, templates...)
		must.True(t, s.latest().Complete)
		must.Eq(t, before.Env, s.latest().Env)
		must.Eq(t, "plain", s.read("1"))
		s.edit(func() { s.refusal = 0 })
		time.Sleep(time.Minute)
		must.Eq(t, before, s.latest())
	})
}

func TestFilesOfTheTask(t *testing.T) {
	staged(t, func(s *stage) {
		must.NoError(t, os.WriteFile(s.path("source"), []byte(`<{{ file "local/part" }}>`), 0o644))
		s.start(nil, &structs.Template{SourcePath: "local/source"})
		must.Eq(t, []string{`file "local/part"`}, s.latest().Missing)
		must.NoError(t, os.WriteFile(s.path("part"), []byte("in"), 0o644))
		time.Sleep(2 * pollGap)
		must.Eq(t, "<in>", s.read("0"))
	})
}

func TestFilesAreBoundedTogether(t *testing.T) {
	staged(t, func(s *stage) {
		must.NoError(t, os.WriteFile(s.path("big"), make([]byte, maxFileBytes/4), 0o644))
		s.start(nil, text(`{{ range $i := loop 5 }}{{ printf "local/%d/../big" $i | file | len }}{{ end }}`))
		must.StrContains(t, s.latest().Problem, errFilesTooLarge.Error())
	})
}

func TestFirstFailureIsFatal(t *testing.T) {
	for want, template := range map[string]*structs.Template{
		"outside the task's directory": text(`{{ file "../alloc/data/a" }}`),
		"read the source":              {SourcePath: "local/absent"},
		"must be NAME=VALUE":           {EmbeddedTmpl: "words", Envvars: true},
	} {
		staged(t, func(s *stage) {
			s.start(nil, template)
			must.StrContains(t, s.latest().Problem, want)
			must.True(t, s.latest().Fatal)
		})
	}
}

func TestEnvFileFromAnotherSystem(t *testing.T) {
	staged(t, func(s *stage) {
		s.start(nil, &structs.Template{EmbeddedTmpl: "\ufeffA=1\r\n\r\n  # note\r\nexport B = \"x\\ny\" # note\r\nC=", Envvars: true})
		must.Eq(t, map[string]string{"A": "1", "B": "x\ny", "C": ""}, s.latest().Env)
	})
}
