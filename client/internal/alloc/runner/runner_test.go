package runner

import (
	"context"
	"errors"
	"os"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"
	"unicode/utf8"

	"github.com/hashicorp/go-hclog"
	"github.com/shoenig/test/must"

	"github.com/berth-scheduler/berth/client/internal/network"
	"github.com/berth-scheduler/berth/internal/base/uuid"
	structs "github.com/berth-scheduler/berth/nomad-structs"
)

// stuckNetwork fails its teardown while stuck is set.
type stuckNetwork struct {
	stuck    atomic.Bool
	up, down atomic.Int64
}

func (*stuckNetwork) Plan(*structs.Allocation, func(string) string) (*network.Attachment, error) {
	return &network.Attachment{}, nil
}

func (*stuckNetwork) Intact(*network.Attachment) error { return nil }

func (*stuckNetwork) Attached() ([]string, error)           { return nil, nil }
func (*stuckNetwork) Reclaim(context.Context, string) error { return nil }

func (n *stuckNetwork) Up(context.Context, *network.Attachment) ([]structs.AllocNetwork, error) {
	n.up.Add(1)
	return nil, nil
}

func (n *stuckNetwork) Down(context.Context, *network.Attachment) error {
	n.down.Add(1)
	if n.stuck.Load() {
		return errors.New("device busy")
	}
	return nil
}

// newDriverless returns a runner whose task fails as soon as it is set up.
func newDriverless(t *testing.T, network Network) *Runner {
	job := &structs.Job{ID: "j", TaskGroups: []*structs.TaskGroup{{Name: "g", Tasks: []*structs.Task{{Name: "t"}}}}}
	job.Canonicalize()
	r, err := New(&Host{
		StateDir: t.TempDir(), AllocDir: t.TempDir(), Network: network, Log: hclog.NewNullLogger(),
		Node: func() *structs.Node { return &structs.Node{} }, Report: func(*structs.AllocReport) {},
	}, &structs.Allocation{ID: uuid.New(), TaskGroup: "g", Job: job})
	must.NoError(t, err)
	t.Cleanup(func() { must.NoError(t, r.Status().Dir.Remove()) })
	return r
}

func start(t *testing.T, r *Runner) <-chan error {
	result := make(chan error, 1)
	go func() { result <- r.Run(t.Context()) }()
	return result
}

func TestReleaseWaitsForTeardown(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		network := &stuckNetwork{}
		network.stuck.Store(true)
		r := newDriverless(t, network)
		result := start(t, r)
		time.Sleep(time.Minute)
		must.Eq(t, structs.AllocClientFailed, r.Status().Report.ClientStatus)
		must.False(t, r.Status().Report.Vacated)
		must.Between(t, 5, network.down.Load(), 15)

		network.stuck.Store(false)
		must.NoError(t, <-result)
		must.True(t, r.Status().Report.Vacated)
	})
}

func TestAbortGivesUpOnTeardown(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		network := &stuckNetwork{}
		network.stuck.Store(true)
		r := newDriverless(t, network)
		result := start(t, r)
		synctest.Wait()
		r.Abort()
		must.ErrorContains(t, <-result, "device busy")
		must.False(t, r.Status().Report.Vacated)
	})
}

func TestNothingIsSetUpUntilItIsSaved(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		network := &stuckNetwork{}
		r := newDriverless(t, network)
		obstacle := records(r.host.StateDir).Path
		must.NoError(t, os.WriteFile(obstacle, nil, 0o600))
		result := start(t, r)
		time.Sleep(time.Minute)
		must.Zero(t, network.up.Load())

		must.NoError(t, os.Remove(obstacle))
		must.NoError(t, <-result)
		must.One(t, network.up.Load())
	})
}

func TestRestartPolicy(t *testing.T) {
	begin := time.Unix(1000, 0)
	policy := &structs.RestartPolicy{Attempts: new(1), Interval: time.Minute, Delay: new(4 * time.Second), Mode: structs.RestartPolicyModeDelay}
	task := &task{WindowStart: begin}

	delay, _, _ := task.nextAttempt(policy, begin.Add(time.Second))
	must.Between(t, 4*time.Second, delay, 5*time.Second)
	delay, reason, allowed := task.nextAttempt(policy, begin.Add(10*time.Second))
	must.True(t, allowed)
	must.Eq(t, reasonDelayed, reason)
	must.Eq(t, 50*time.Second, delay)

	policy.Mode = structs.RestartPolicyModeFail
	_, _, allowed = task.nextAttempt(policy, begin.Add(61*time.Second))
	must.True(t, allowed)
	_, _, allowed = task.nextAttempt(policy, begin.Add(70*time.Second))
	must.False(t, allowed)
}

func TestEventsStaySmallAndValid(t *testing.T) {
	var told task
	new(Runner).emit(&told, setupEvent("x"+strings.Repeat("é", 1<<20)))
	e := told.Events[0]
	for _, text := range []string{e.DisplayMessage, e.Details["message"]} {
		must.Between(t, maxEventText, len(text), maxEventText+len("..."))
		must.True(t, utf8.ValidString(text))
	}
}
