package progress

import (
	"strings"
	"testing"

	"github.com/shoenig/test/must"

	"github.com/berth-scheduler/berth/command/internal/cli"
	"github.com/berth-scheduler/berth/internal/api"
	structs "github.com/berth-scheduler/berth/nomad-structs"
)

func TestProgressTellsEachFailureOnce(t *testing.T) {
	for jobType, want := range map[string]error{structs.JobTypeService: exitFailed, structs.JobTypeBatch: nil} {
		var out strings.Builder
		p := &progress{
			Session: &cli.Session{Printer: &cli.Printer{Out: &out}},
			eval:    &api.Evaluation{JobID: "web", Type: jobType},
			printed: map[string]*printed{},
		}
		alloc := &api.AllocationStub{
			ID: "a1", Name: "web.app[0]", NodeID: "n1", NodeName: "one", ClientStatus: structs.AllocClientPending,
			TaskStates: map[string]*structs.TaskState{"main": {Events: []*structs.TaskEvent{
				{Time: 1, Type: "Received"},
				{Time: 2, Type: "Driver Failure", DisplayMessage: "no such\nfile"},
			}}},
		}
		must.False(t, p.update([]*api.AllocationStub{alloc}))
		alloc.ClientStatus, alloc.ClientDescription = structs.AllocClientFailed, "Failed tasks"
		must.True(t, p.update([]*api.AllocationStub{alloc}))
		must.Eq(t, want, p.conclude(defaultStartWait))
		must.Eq(t, `  a1 web.app[0] placed on one (n1)
  a1 web.app[0] task "main": Driver Failure: no such\nfile
  a1 web.app[0] failed: Failed tasks
Job "web": 1 failed
See why with: berth alloc status a1
`, out.String())
	}
}
