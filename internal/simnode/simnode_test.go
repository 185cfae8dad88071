package simnode

import (
	"context"
	"encoding/json"
	"net"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"github.com/hashicorp/go-hclog"
	"github.com/shoenig/test/must"

	"github.com/berth-scheduler/berth/internal/refusal"
	"github.com/berth-scheduler/berth/internal/rpc"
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
			return refusal.New(refusal.Unavailable, "no leader")
		}
		accepted <- id
		return nil
	}), Generate(600), hclog.NewNullLogger())
	defer fleet.Close()
	must.NoError(t, fleet.Register(t.Context()))
	must.Eq(t, 600, len(accepted))
}

func TestRefusalEndsTheRun(t *testing.T) {
	servers := registrar(t, func(string) error { return refusal.New(refusal.Forbidden, "wrong secret") })
	fleet := NewFleet(servers, Generate(1), hclog.NewNullLogger())
	defer fleet.Close()
	must.ErrorContains(t, fleet.Run(t.Context(), func() { t.Error("ready") }), "register node sim-00000: wrong secret")
}
