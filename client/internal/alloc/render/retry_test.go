package render

import (
	"context"
	"syscall"
	"testing"

	"github.com/shoenig/test/must"

	"github.com/berth-scheduler/berth/client/internal/alloc/allocdir"
	"github.com/berth-scheduler/berth/client/internal/alloc/taskenv"
	structs "github.com/berth-scheduler/berth/nomad-structs"
)

func TestARenderingThatCouldNotStartIsTriedAgain(t *testing.T) {
	staged(t, func(s *stage) {
		renderer := New(Config{
			Task: "web", Env: &taskenv.Env{}, Owner: allocdir.Agent, API: API{Shared: newShared(s), Namespace: "starved"},
			Templates: []*structs.Template{{DestPath: "local/a", EmbeddedTmpl: "a", Perms: "0644"}},
			Locate:    func(path string) (allocdir.Place, error) { return s.dir.Locate("web", allocdir.OnHost, path) },
		})
		var files syscall.Rlimit
		must.NoError(s.t, syscall.Getrlimit(syscall.RLIMIT_NOFILE, &files))
		must.NoError(s.t, syscall.Setrlimit(syscall.RLIMIT_NOFILE, &syscall.Rlimit{Max: files.Max}))
		ctx, cancel := context.WithCancel(s.t.Context())
		defer cancel()
		var states []State
		renderer.Run(ctx, func(state State) {
			must.NoError(s.t, syscall.Setrlimit(syscall.RLIMIT_NOFILE, &files))
			states = append(states, state)
			if state.Complete {
				cancel()
			}
		})
		must.StrContains(s.t, states[0].Problem, "failed to start")
		must.Eq(s.t, "", states[1].Problem)
	})
}
