package runner

import (
	"context"
	"errors"
	"fmt"
	"testing"
	"testing/synctest"
	"time"

	"github.com/shoenig/test/must"

	"github.com/berth-scheduler/berth/client/internal/alloc/nodefault"
	"github.com/berth-scheduler/berth/client/internal/network"
	structs "github.com/berth-scheduler/berth/nomad-structs"
)

type refusingNetwork struct {
	stuckNetwork
	err error
}

func (n *refusingNetwork) Up(context.Context, *network.Attachment) ([]structs.AllocNetwork, error) {
	return nil, n.err
}

func TestSetUpFailureSaysWhoIsToBlame(t *testing.T) {
	cause := errors.New("no such device")
	for nodes, err := range map[bool]error{false: cause, true: fmt.Errorf("attach: %w", nodefault.Mark(cause))} {
		r := newDriverless(t, &refusingNetwork{err: err})
		must.NoError(t, r.Run(t.Context()))
		report := r.Status().Report
		must.Eq(t, structs.AllocClientFailed, report.ClientStatus)
		must.Eq(t, nodes, report.NodeFault)
	}
}

func TestNodeGivesUpARunningAllocation(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		m := newMachine(t, structs.JobTypeBatch, "main", "after:poststop")
		m.startAgent()
		m.expect(time.Second, "+main")
		must.NoError(t, m.inLoop(t.Context(), func() { m.failForNode("the link is gone") }))
		m.expect(time.Second, "-main", "+after")
		m.restartAgent(func() {})
		m.exit("after", 0)
		m.expect(time.Second)
		report := m.Status().Report
		must.Eq(t, structs.AllocClientFailed, report.ClientStatus)
		must.Eq(t, "the link is gone", report.ClientDescription)
		must.True(t, report.NodeFault)
	})
}
