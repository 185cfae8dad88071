package simnode

import (
	"context"
	"encoding/json"
	"net"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/hashicorp/go-hclog"
	"github.com/shoenig/test/must"

	"github.com/berth-scheduler/berth/internal/base/errkind"
	"github.com/berth-scheduler/berth/internal/transport/rpc"
	structs "github.com/berth-scheduler/berth/nomad-structs"
)

func read(t *testing.T, lines ...string) ([]*structs.Node, error) {
	t.Helper()
	path := filepath.Join(t.TempDir(), "nodes")
	must.NoError(t, os.WriteFile(path, []byte(strings.Join(lines, "\r\n")), 0o600))
	return ReadFile(path)
}

func line(t *testing.T, node *structs.Node) string {
	t.Helper()
	text, err := json.Marshal(node)
	must.NoError(t, err)
	return string(text)
}

func TestReadFile(t *testing.T) {
	want := Generate(2)
	nodes, err := read(t, "\ufeff"+line(t, want[0]), "", line(t, want[1]))
	must.NoError(t, err)
	must.Len(t, 2, nodes)
	for i := range want {
		must.Eq(t, line(t, want[i]), line(t, nodes[i]))
	}
}

func TestBadLinesAreNamed(t *testing.T) {
	nodes := Generate(2)
	first, id := line(t, nodes[0]), `{"ID": "`+nodes[1].ID+`"`
	for bad, want := range map[string]string{
		first:                 "also on line 1",
		"[]":                  "not a JSON object",
		"{":                   "on a single line",
		`{"ID": "node-1"}`:    "not a UUID",
		`{"Name": 1}`:         "Name must be of type string",
		id + `}`:              "no Name",
		id + `, "Name": "a"}`: "CpuShares",
	} {
		_, err := read(t, first, bad)
		must.ErrorContains(t, err, "nodes:2: ")
		must.ErrorContains(t, err, want)
	}
	_, err := read(t)
	must.ErrorContains(t, err, "no nodes")
}

// registrar serves Register, and lets answer decide each call's outcome.
func registrar(t *testing.T, answer func(id string) error) []string {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	must.NoError(t, err)
	server := rpc.NewServer(listener, nil, hclog.NewNullLogger())
	var turn sync.Mutex
	rpc.Register.Handle(server, func(_ context.Context, _ *rpc.Peer, request *rpc.RegisterRequest) (*rpc.Lease, error) {
		turn.Lock()
		defer turn.Unlock()
		return &rpc.Lease{TTLMillis: 1000}, answer(request.Node.ID)
	})
	var serving sync.WaitGroup
	serving.Go(func() { server.Serve(t.Context()) })
	t.Cleanup(serving.Wait)
	return []string{listener.Addr().String()}
}

func TestRegistrationWaitsForALeader(t *testing.T) {
	refused, accepted := map[string]bool{}, make(chan string, 1000)
	fleet := NewFleet(registrar(t, func(id string) error {
		if !refused[id] {
			refused[id] = true
			return errkind.New(errkind.Unavailable, "no leader")
		}
		accepted <- id
		return nil
	}), Generate(600), hclog.NewNullLogger())
	defer fleet.Close()
	must.NoError(t, fleet.Register(t.Context()))
	must.Eq(t, 600, len(accepted))
}

func TestRefusalEndsTheRun(t *testing.T) {
	servers := registrar(t, func(string) error { return errkind.New(errkind.Forbidden, "wrong secret") })
	fleet := NewFleet(servers, Generate(1), hclog.NewNullLogger())
	defer fleet.Close()
	must.ErrorContains(t, fleet.Run(t.Context(), func() { t.Error("ready") }), "register node sim-00000: wrong secret")
}

func TestANodeThatWasTakenForDownReportsAgain(t *testing.T) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	must.NoError(t, err)
	server, lease := rpc.NewServer(listener, nil, hclog.NewNullLogger()), &rpc.Lease{TTLMillis: 100}
	job := &structs.Job{ID: "j", TaskGroups: []*structs.TaskGroup{{Name: "g"}}}
	var watching, down atomic.Bool
	reported := make(chan string, 1)
	rpc.Register.Handle(server, func(context.Context, *rpc.Peer, *rpc.RegisterRequest) (*rpc.Lease, error) { return lease, nil })
	rpc.Heartbeat.Handle(server, func(context.Context, *rpc.Peer, *rpc.Credentials) (*rpc.Lease, error) {
		if watching.Load() && down.CompareAndSwap(false, true) {
			return nil, errkind.New(errkind.NotFound, "register again")
		}
		return lease, nil
	})
	rpc.Watch.Handle(server, func(ctx context.Context, _ *rpc.Peer, request *rpc.WatchRequest) (*rpc.Assignments, error) {
		if request.After > 0 { // a change of status wakes no watch
			watching.Store(true)
			<-ctx.Done()
			return nil, ctx.Err()
		}
		alloc := &structs.Allocation{JobID: "j", TaskGroup: "g", Job: job, DesiredStatus: structs.AllocDesiredRun, ClientStatus: structs.AllocClientRunning}
		if down.Load() {
			alloc.ClientStatus = structs.AllocClientUnknown
		}
		answer := &rpc.Assignments{Index: 1, Complete: true}
		answer.Add(alloc)
		return answer, nil
	})
	rpc.Report.Handle(server, func(_ context.Context, _ *rpc.Peer, request *rpc.ReportRequest) (*rpc.Empty, error) {
		reported <- request.Reports[0].ClientStatus
		return &rpc.Empty{}, nil
	})
	fleet := NewFleet([]string{listener.Addr().String()}, Generate(1), hclog.NewNullLogger())
	var running sync.WaitGroup
	t.Cleanup(fleet.Close)
	t.Cleanup(running.Wait)
	running.Go(func() { server.Serve(t.Context()) })
	running.Go(func() { _ = fleet.Run(t.Context(), func() {}) })
	select {
	case status := <-reported:
		must.Eq(t, structs.AllocClientRunning, status)
	case <-time.After(time.Minute):
		t.Fatal("the node reported nothing")
	}
}

func TestIdentitiesAreFetchedBeforeATaskIsReportedAsRunning(t *testing.T) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	must.NoError(t, err)
	server, calls := rpc.NewServer(listener, nil, hclog.NewNullLogger()), make(chan string, 3)
	job := &structs.Job{ID: "j", TaskGroups: []*structs.TaskGroup{{Name: "g", Tasks: []*structs.Task{
		{Name: "plain"}, {Name: "api", Identity: &structs.WorkloadIdentity{Env: true}},
	}}}}
	rpc.Watch.Handle(server, func(context.Context, *rpc.Peer, *rpc.WatchRequest) (*rpc.Assignments, error) {
		answer := &rpc.Assignments{Index: 1}
		answer.Add(&structs.Allocation{JobID: "j", TaskGroup: "g", Job: job, DesiredStatus: structs.AllocDesiredRun, ClientStatus: structs.AllocClientPending})
		return answer, nil
	})
	rpc.SignIdentities.Handle(server, func(_ context.Context, _ *rpc.Peer, request *rpc.SignRequest) (*rpc.Tokens, error) {
		calls <- request.Task + " " + strings.Join(request.Names, ",")
		return &rpc.Tokens{}, nil
	})
	rpc.Report.Handle(server, func(_ context.Context, _ *rpc.Peer, request *rpc.ReportRequest) (*rpc.Empty, error) {
		calls <- request.Reports[0].ClientStatus
		return &rpc.Empty{}, nil
	})
	fleet := NewFleet([]string{listener.Addr().String()}, Generate(1), hclog.NewNullLogger())
	var serving sync.WaitGroup
	t.Cleanup(fleet.Close)
	t.Cleanup(serving.Wait)
	serving.Go(func() { server.Serve(t.Context()) })

	_, err = fleet.nodes[0].answerChanges(t.Context(), 0)
	must.NoError(t, err)
	must.Eq(t, 2, len(calls))
	must.Eq(t, []string{"api default", structs.AllocClientRunning}, []string{<-calls, <-calls})
}
