package state

import (
	"bytes"
	"context"
	"net/netip"
	"slices"
	"testing"
	"testing/synctest"

	"github.com/shoenig/test/must"

	"github.com/berth-scheduler/berth/internal/base/errkind"
	"github.com/berth-scheduler/berth/internal/base/uuid"
	structs "github.com/berth-scheduler/berth/nomad-structs"
)

// fixture has one node with 1000 MiB, and the job web.
type fixture struct {
	*Store
	t    *testing.T
	node *structs.Node
}

var web = JobKey{structs.DefaultNamespace, "web"}

func newFixture(t *testing.T) *fixture {
	f := &fixture{New(), t, &structs.Node{ID: uuid.New(), NodePool: structs.DefaultNodePool}}
	f.node.NodeResources.Memory.MemoryMB = 1000
	must.NoError(t, f.do(&RegisterNode{Node: f.node, SecretHash: []byte("s")}).Err)
	must.NoError(t, f.register("web", nil).Err)
	return f
}

func (f *fixture) do(command Command) *Result {
	encoded, err := Encode(command)
	must.NoError(f.t, err)
	command, err = Decode(encoded)
	must.NoError(f.t, err)
	return f.Apply(Entry{Index: max(1, f.Snapshot().Index()) + 1, Term: 1, Command: command})[0]
}

func (f *fixture) register(id string, edit func(*RegisterJob)) *Result {
	command := &RegisterJob{Stamp: Stamp{Seed: uuid.New()}, Job: &structs.Job{ID: id, TaskGroups: []*structs.TaskGroup{{Name: "g"}}}}
	if edit != nil {
		edit(command)
	}
	command.Job.Canonicalize()
	return f.do(command)
}

// batch plans one allocation of web for each port, from the present state.
func (f *fixture) batch(memory int64, ports ...int) *CommitPlans {
	group := structs.GroupPlacements{
		TaskGroup: "g", Resources: &structs.AllocatedResources{Tasks: []structs.AllocatedTask{{MemoryMB: memory}}},
	}
	for _, port := range ports {
		held := []structs.AllocatedPort{{Value: port, HostIPs: []netip.Addr{netip.IPv6Loopback()}}}
		group.Placements = append(group.Placements, structs.Placement{ID: uuid.New(), NodeID: f.node.ID, Ports: held})
	}
	plan := Plan{Job: web, JobModifyIndex: f.Snapshot().Job(web).Job().JobModifyIndex, Groups: []structs.GroupPlacements{group}}
	return &CommitPlans{Term: 1, SnapshotIndex: f.Snapshot().Index(), Plans: []Plan{plan}}
}

func (f *fixture) allocs() []*structs.Allocation { return slices.Collect(f.Snapshot().Allocs("")) }

func TestAPlanIsAppliedWholeOrNotAtAll(t *testing.T) {
	f := newFixture(t)
	must.MapEmpty(t, f.do(f.batch(400, 80)).Rejected)
	must.ErrorContains(t, f.do(f.batch(400, 81, 82)).Rejected[0], "too little of memory")
	must.ErrorContains(t, f.do(f.batch(1, 81, 80)).Rejected[0], "[::1]:80 is taken")
	must.ErrorContains(t, f.do(f.batch(1, 81, 81)).Rejected[0], "[::1]:81 is taken")

	late := f.batch(1, 81)
	f.do(&SetEligibility{NodeID: f.node.ID, Eligibility: structs.NodeIneligible})
	must.ErrorContains(t, f.do(late).Rejected[0], "has changed")
	late = f.batch(1, 81)
	f.register("web", func(c *RegisterJob) { c.Job.Priority = 1 })
	must.EqError(t, f.do(late).Rejected[0], "the job has changed")
	late = f.batch(1, 81)
	late.Term = 0
	must.ErrorContains(t, f.do(late).Err, "made in term 0")
	must.Len(t, 1, f.allocs())
}

func TestOnlyItsOwnNodeSpeaksForAnAllocation(t *testing.T) {
	f := newFixture(t)
	f.do(f.batch(1, 80))
	reports := []structs.AllocReport{{ID: f.allocs()[0].ID, ClientStatus: structs.AllocClientComplete, Vacated: true}}
	f.do(&ReportAllocs{Stamp: Stamp{Seed: uuid.New()}, NodeID: uuid.New(), Reports: reports})
	must.False(t, f.allocs()[0].Released)
	must.Eq(t, errkind.Forbidden, errkind.KindOf(f.do(&RegisterNode{Node: f.node, SecretHash: []byte("other")}).Err))
}

func TestRefusedJobCommands(t *testing.T) {
	f := newFixture(t)
	scale := func(group string, count int) *Result {
		return f.do(&ScaleJob{Stamp: Stamp{Seed: uuid.New()}, Job: web, Event: ScaleEvent{Group: group, Count: &count}})
	}
	f.register("web", func(c *RegisterJob) { c.Job.TaskGroups[0].Scaling = &structs.ScalingPolicy{Min: new(1), Max: new(3)} })
	before := f.Snapshot().Job(web)
	for cause, result := range map[string]*Result{
		"index 0: job already exists": f.register("web", func(c *RegisterJob) { c.ExpectIndex = new(uint64(0)) }),
		"conflicting job modify":      f.register("web", func(c *RegisterJob) { c.ExpectIndex = new(uint64(99)) }),
		"job does not exist":          f.register("new", func(c *RegisterJob) { c.ExpectIndex = new(uint64(99)) }),
		`namespace "x"`:               f.register("web", func(c *RegisterJob) { c.Job.Namespace = "x" }),
		`node pool "x"`:               f.register("web", func(c *RegisterJob) { c.Job.NodePool = "x" }),
		"cannot change from type":     f.register("web", func(c *RegisterJob) { c.Job.Type = structs.JobTypeBatch }),
		`no group "x"`:                scale("x", 1),
		"below the minimum":           scale("g", 0),
		"above the maximum":           scale("g", 4),
	} {
		must.ErrorContains(t, result.Err, cause)
	}
	must.EqOp(t, before, f.Snapshot().Job(web))
}

func TestScopesInUseAreKept(t *testing.T) {
	f := newFixture(t)
	f.do(Namespaces.PutCommand(&structs.Namespace{Name: "team"}))
	f.do(NodePools.PutCommand(&structs.NodePool{Name: "gpu"}))
	f.register("a", func(c *RegisterJob) { c.Job.Namespace, c.Job.NodePool = "team", "gpu" })
	must.ErrorContains(t, f.do(Namespaces.DeleteCommand("", "team")).Err, `still has job "a"`)
	must.ErrorContains(t, f.do(NodePools.DeleteCommand("", "gpu")).Err, `still has job "a"`)
	must.ErrorContains(t, f.do(NodePools.DeleteCommand("", structs.DefaultNodePool)).Err, "built in")
	f.do(&StopJob{Stamp: Stamp{Seed: uuid.New()}, Job: JobKey{"team", "a"}})
	must.NoError(t, f.do(Namespaces.DeleteCommand("", "team")).Err)
	must.NoError(t, f.do(NodePools.DeleteCommand("", "gpu")).Err)
	must.Nil(t, f.Snapshot().Namespace("team"))
}

func TestWaitWakesOnlyForItsTopic(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newFixture(t)
		ctx, cancel := context.WithCancel(t.Context())
		woken := make(chan Topic, 3)
		for _, topic := range []Topic{JobTopic(web), AssignmentsTopic(f.node.ID), NamespacesTopic} {
			index := f.Snapshot().IndexOf(topic)
			go func() { f.Wait(ctx, topic, index); woken <- topic }()
		}
		synctest.Wait()
		f.register("other", nil)
		synctest.Wait()
		must.Zero(t, len(woken))
		f.do(f.batch(1, 80))
		synctest.Wait()
		must.Eq(t, 2, len(woken))
		cancel()
		synctest.Wait()
		must.MapEmpty(t, f.signals)
	})
}

func TestUnreadableDataIsRefused(t *testing.T) {
	f := newFixture(t)
	f.do(f.batch(1, 80))
	var saved bytes.Buffer
	must.NoError(t, f.Snapshot().Save(&saved))
	before := f.Snapshot()
	for length := range saved.Len() {
		must.Error(t, f.Restore(bytes.NewReader(saved.Bytes()[:length])))
	}
	saved.Bytes()[len(snapshotMagic)]++
	must.ErrorIs(t, f.Restore(&saved), ErrNewerFormat)
	must.EqOp(t, before, f.Snapshot())

	for _, entry := range [][]byte{{FormatVersion + 1, byte(kindOf(&StopJob{}))}, {FormatVersion, 250}} {
		_, err := Decode(entry)
		must.ErrorIs(t, err, ErrNewerFormat)
	}
}
