package server

import (
	"context"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/shoenig/test/must"
	"github.com/shoenig/test/wait"

	"github.com/berth-scheduler/berth/internal/base/errkind"
	"github.com/berth-scheduler/berth/internal/base/uuid"
	"github.com/berth-scheduler/berth/internal/server/state"
	"github.com/berth-scheduler/berth/internal/server/state/recording"
	"github.com/berth-scheduler/berth/internal/spec/jobcheck"
	"github.com/berth-scheduler/berth/internal/testenv"
	"github.com/berth-scheduler/berth/internal/transport/rpc"
	structs "github.com/berth-scheduler/berth/nomad-structs"
)

var anyPort = netip.MustParseAddrPort("127.0.0.1:0")

func start(t *testing.T, config Config) *Server {
	t.Helper()
	if config.DataDir == "" {
		config.DataDir = t.TempDir()
		recording.KeepServerLog(t, config.DataDir)
	}
	if !config.RPCAddr.IsValid() {
		config.RPCAddr = testenv.OwnLoopback()
	}
	s, err := New(config)
	must.NoError(t, err)
	t.Cleanup(func() { must.NoError(t, s.Close()) })
	return s
}

func eventually(t *testing.T, condition func() bool) {
	t.Helper()
	must.Wait(t, wait.InitialSuccess(wait.BoolFunc(condition), wait.Timeout(time.Minute), wait.Gap(5*time.Millisecond)))
}

func testJob(id string, count int) *structs.Job {
	return &structs.Job{ID: id, TaskGroups: []*structs.TaskGroup{{Name: "g", Count: &count, Tasks: []*structs.Task{{
		Name: "t", Driver: "raw_exec", Config: map[string]any{"command": "true"},
	}}}}}
}

func keyOf(id string) state.JobKey { return state.JobKey{Namespace: structs.DefaultNamespace, ID: id} }

func run(t *testing.T, s *Server, id string, count int) {
	t.Helper()
	_, err := s.RegisterJob(t.Context(), state.RegisterJob{Job: testJob(id, count)})
	must.NoError(t, err)
}

func countsOf(s *Server, id string) structs.TaskGroupSummary {
	if record := s.State().Snapshot().Job(keyOf(id)); record != nil {
		return record.Summary.Summary["g"]
	}
	return structs.TaskGroupSummary{}
}

// testNode has room for three replicas of testJob.
type testNode struct {
	rpc.RegisterRequest
	t      *testing.T
	client *rpc.Client
}

func connect(t *testing.T, s *Server, node *structs.Node) *testNode {
	client := rpc.NewClient([]string{s.RPCAddr().String()}, nil)
	t.Cleanup(func() { client.Close() })
	return &testNode{rpc.RegisterRequest{Credentials: rpc.Credentials{NodeID: node.ID, Secret: "s"}, Node: node}, t, client}
}

func join(t *testing.T, s *Server) *testNode {
	t.Helper()
	node := &structs.Node{
		ID: uuid.New(), Name: "n", Datacenter: "dc1", Drivers: map[string]structs.DriverInfo{"raw_exec": {Detected: true, Healthy: true}},
		NodeResources: structs.NodeResources{
			Cpu: structs.NodeCPU{CpuShares: 300}, Memory: structs.NodeMemory{MemoryMB: 9000}, Disk: structs.NodeDisk{DiskMB: 9000},
		},
	}
	n := connect(t, s, node)
	must.NoError(t, n.register())
	return n
}

func (n *testNode) register() error {
	_, err := rpc.Register.Call(n.t.Context(), n.client, &n.RegisterRequest)
	return err
}

func (n *testNode) watch(after uint64) *rpc.Assignments {
	n.t.Helper()
	ctx, cancel := context.WithTimeout(n.t.Context(), time.Minute)
	defer cancel()
	assignments, err := rpc.WatchAssignments(ctx, n.client, &rpc.WatchRequest{Credentials: n.Credentials, After: after})
	must.NoError(n.t, err)
	return assignments
}

func (n *testNode) release(alloc *structs.Allocation) {
	n.t.Helper()
	reports := []structs.AllocReport{{ID: alloc.ID, ClientStatus: structs.AllocClientComplete, Vacated: true}}
	_, err := rpc.Report.Call(n.t.Context(), n.client, &rpc.ReportRequest{Credentials: n.Credentials, Reports: reports})
	must.NoError(n.t, err)
}

func TestANodeIsSentOnlyWhatChanged(t *testing.T) {
	s := start(t, Config{})
	node := join(t, s)
	empty := node.watch(0)
	must.True(t, empty.Complete)
	run(t, s, "a", 1)
	first := node.watch(empty.Index)
	run(t, s, "b", 3)
	second := node.watch(first.Index)
	must.Len(t, 2, second.Allocs)
	must.Eq(t, "b", second.Allocs[0].Job.ID)

	explained, err := s.ExplainJob(t.Context(), keyOf("b"), nil)
	must.NoError(t, err)
	must.Eq(t, structs.ReasonCPUExhausted, explained.Groups["g"].Failure.Reasons[0].Reason)

	_, err = s.Write(t.Context(), &state.StopJob{Stamp: state.NewStamp(), Job: keyOf("a")})
	must.NoError(t, err)
	third := node.watch(second.Index)
	must.Eq(t, structs.AllocDesiredStop, third.Allocs[0].DesiredStatus)
	node.release(third.Allocs[0])
	must.Eq(t, "b", node.watch(third.Index).Allocs[0].JobID)
}

// settledIndex waits for the one write that a new leader makes by itself.
func settledIndex(t *testing.T, s *Server) uint64 {
	eventually(t, func() bool { return s.State().Snapshot().ActiveRootKey() != nil })
	return s.State().Snapshot().Index()
}

func TestPlanningStoresAndReservesNothing(t *testing.T) {
	s := start(t, Config{})
	join(t, s)
	before := settledIndex(t, s)
	for range 2 {
		planned, err := s.PlanJob(t.Context(), testJob("a", 5))
		must.NoError(t, err)
		must.Eq(t, 2, planned.Groups["g"].Queued)
	}
	must.Eq(t, before, s.State().Snapshot().Index())
}

func TestRegisteringAgainCostsNoWrite(t *testing.T) {
	s := start(t, Config{})
	node := join(t, s)
	before := settledIndex(t, s)
	must.NoError(t, node.register())
	must.Eq(t, before, s.State().Snapshot().Index())

	node.Credentials.Secret = "other"
	must.Eq(t, errkind.Forbidden, errkind.KindOf(node.register()))
	_, err := rpc.Heartbeat.Call(t.Context(), node.client, &node.Credentials)
	must.Eq(t, errkind.Forbidden, errkind.KindOf(err))
}

func TestASilentNodeIsMarkedDown(t *testing.T) {
	s := start(t, Config{MinHeartbeatTTL: 20 * time.Millisecond, HeartbeatGrace: time.Millisecond})
	node := join(t, s)
	eventually(t, func() bool { return s.State().Snapshot().Node(node.Node.ID).Status == structs.NodeStatusDown })
	_, err := rpc.Heartbeat.Call(t.Context(), node.client, &node.Credentials)
	must.Eq(t, errkind.NotFound, errkind.KindOf(err))
	must.NoError(t, node.register())
	must.Eq(t, "Node reregistered", s.State().Snapshot().Node(node.Node.ID).Events[2].Message)
}

func TestARestartKeepsTheSnapshotAndTheLogAfterIt(t *testing.T) {
	config := Config{DataDir: t.TempDir()}
	s := start(t, config)
	join(t, s)
	run(t, s, "before", 2)
	eventually(t, func() bool { return countsOf(s, "before").Starting == 2 })
	must.NoError(t, s.consensus.Snapshot(t.Context()))
	run(t, s, "after", 2)
	eventually(t, func() bool { return countsOf(s, "after").Queued == 1 })
	placed := slices.Collect(s.State().Snapshot().Allocs(""))
	must.NoError(t, s.Close())

	s = start(t, config)
	must.NoError(t, s.AwaitConsistent(t.Context()))
	must.Eq(t, placed, slices.Collect(s.State().Snapshot().Allocs("")))
	join(t, s)
	eventually(t, func() bool { return countsOf(s, "after").Starting == 2 })
}

func TestAnUnknownEntryStopsTheServer(t *testing.T) {
	s := start(t, Config{})
	must.NoError(t, s.AwaitConsistent(t.Context()))
	_, err := s.consensus.Propose(t.Context(), []byte{state.FormatVersion, 250})()
	must.ErrorIs(t, err, state.ErrNewerFormat)
	must.ErrorIs(t, s.Err(), state.ErrNewerFormat)

	must.NoError(t, s.Close())
	_, err = New(s.config)
	must.ErrorIs(t, err, state.ErrNewerFormat)
	must.StrNotContains(t, err.Error(), "damaged")
}

func TestForeignDataDirectoriesAreLeftAlone(t *testing.T) {
	for cause, file := range map[string][2]string{
		"run a newer version": {"server.json", `{"Format": 99}`},
		"is damaged":          {"server.json", `{"Form`},
		"not Berth's":         {"raft.db", "?"},
	} {
		dir := t.TempDir()
		must.NoError(t, os.WriteFile(filepath.Join(dir, file[0]), []byte(file[1]), 0o600))
		_, err := New(Config{DataDir: dir, RPCAddr: anyPort})
		must.ErrorContains(t, err, cause)
		entries, err := os.ReadDir(dir)
		must.NoError(t, err)
		must.Len(t, 1, entries)
	}
}

func TestWhatIsStoredWithAJobIsBounded(t *testing.T) {
	s, huge := start(t, Config{}), testJob("web", 1)
	huge.Meta = map[string]string{"k": strings.Repeat("v", jobcheck.MaxSize)}
	_, err := s.RegisterJob(t.Context(), state.RegisterJob{Job: huge})
	must.ErrorContains(t, err, "the limit is 8")

	source := &structs.JobSubmission{VariableFlags: huge.Meta}
	result, err := s.RegisterJob(t.Context(), state.RegisterJob{Job: testJob("web", 1), Submission: source})
	must.NoError(t, err)
	must.StrContains(t, result.Warnings[0], "only the parsed job is kept")

	event := state.ScaleEvent{Group: "g", Message: huge.Meta["k"]}
	_, err = s.Write(t.Context(), &state.ScaleJob{Stamp: state.NewStamp(), Job: keyOf("web"), Event: event})
	must.ErrorContains(t, err, "at most 64 KiB")
}

func TestAWatchFromBeyondTheLogGetsEverything(t *testing.T) {
	s := start(t, Config{})
	node := join(t, s)
	run(t, s, "web", 1)
	eventually(t, func() bool { return len(node.watch(0).Allocs) == 1 })

	const foreign = 1 << 40
	assignments := node.watch(foreign)
	must.True(t, assignments.Complete)
	must.Len(t, 1, assignments.Allocs)
	must.LessEq(t, s.State().Snapshot().Index(), assignments.Index)

	request := &rpc.WatchRequest{Credentials: node.Credentials, After: foreign}
	topology, err := rpc.WatchNetwork.Call(t.Context(), node.client, request)
	must.NoError(t, err)
	must.True(t, topology.Complete)
}
