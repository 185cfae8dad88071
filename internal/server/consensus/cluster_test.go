package consensus

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"io"
	"net"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/hashicorp/go-hclog"
	"github.com/hashicorp/raft"
	"github.com/shoenig/test/must"
	"github.com/shoenig/test/wait"

	"github.com/berth-scheduler/berth/internal/testenv"
	"github.com/berth-scheduler/berth/internal/transport/rpc"
)

var anyPort = netip.MustParseAddrPort("127.0.0.1:0")

func eventually(t *testing.T, condition func() bool) {
	t.Helper()
	must.Wait(t, wait.InitialSuccess(wait.BoolFunc(condition), wait.Timeout(time.Minute), wait.Gap(5*time.Millisecond)))
}

// notebook is a Machine that keeps every entry.
type notebook struct {
	mu      sync.Mutex
	entries []Entry
}

const tooNew = "from a newer version"

func (*notebook) Check(data []byte) error {
	if string(data) == tooNew {
		return errors.ErrUnsupported
	}
	return nil
}

func (n *notebook) Apply(entries []Entry) (indexes []any, err error) {
	n.mu.Lock()
	defer n.mu.Unlock()
	for _, entry := range entries {
		if err := n.Check(entry.Data); err != nil {
			return indexes, err
		}
		n.entries = append(n.entries, entry)
		indexes = append(indexes, entry.Index)
	}
	return indexes, nil
}

func (n *notebook) Snapshot() func(io.Writer) error {
	entries := n.read()
	return func(w io.Writer) error { return json.NewEncoder(w).Encode(entries) }
}

func (n *notebook) Restore(saved io.Reader) error {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.entries = nil
	return json.NewDecoder(saved).Decode(&n.entries)
}

func (*notebook) ForRecovery(time.Time) Machine { return &notebook{} }

func (n *notebook) read() []Entry {
	n.mu.Lock()
	defer n.mu.Unlock()
	return slices.Clone(n.entries)
}

func (n *notebook) texts() (all []string) {
	for _, entry := range n.read() {
		all = append(all, string(entry.Data))
	}
	return all
}

func (n *notebook) has(text string) bool { return slices.Contains(n.texts(), text) }

// testServer is a replica on an RPC port of its own.
type testServer struct {
	*Replica
	notebook *notebook
	t        *testing.T
	config   Config
	halted   context.Context
	stop     func()
}

func openDir(t *testing.T, path string) *Dir {
	dir, err := OpenDir(path)
	must.NoError(t, err)
	return dir
}

// tryStart fills in what config lacks. It uses the RPC port's protocol unless plain is set.
func tryStart(t *testing.T, config Config, plain bool) (*testServer, error) {
	if config.Dir == nil {
		config.Dir = openDir(t, t.TempDir())
	}
	listener, err := net.Listen("tcp", cmp.Or(config.Advertise, testenv.OwnLoopback()).String())
	must.NoError(t, err)
	halted, halt := context.WithCancelCause(context.Background())
	s := &testServer{notebook: &notebook{}, t: t, halted: halted}
	config.Machine = s.notebook
	config.Halt = halt
	config.Logger = hclog.NewNullLogger()
	config.Listener = listener
	config.Advertise = listener.Addr().(*net.TCPAddr).AddrPort()
	config.Multiplier = cmp.Or(config.Multiplier, 2)
	config.SnapshotInterval = cmp.Or(config.SnapshotInterval, time.Hour)
	config.TrailingLogs = cmp.Or(config.TrailingLogs, 1000)
	serving, stopServing := context.WithCancel(context.Background())
	var served sync.WaitGroup
	if !plain {
		port := rpc.NewServer(listener, config.Guard, config.Logger)
		config.Listener = port.RaftListener(config.Dir.ServerID())
		served.Go(func() { port.Serve(serving) })
	}
	s.config = config
	s.Replica, err = Start(config)
	s.stop = sync.OnceFunc(func() {
		if s.Replica != nil {
			must.NoError(t, s.Disconnect())
			defer func() { must.NoError(t, s.Close()) }()
		}
		stopServing()
		listener.Close()
		served.Wait()
	})
	t.Cleanup(s.stop)
	if err != nil {
		s.stop()
	}
	return s, err
}

func start(t *testing.T, config Config) *testServer {
	t.Helper()
	s, err := tryStart(t, config, false)
	must.NoError(t, err)
	return s
}

func (s *testServer) restart() *testServer {
	s.stop()
	return start(s.t, s.config)
}

func (s *testServer) dir() string { return s.config.Dir.files.Path }

func (s *testServer) member() Member { return Member{s.ID(), s.config.Advertise.String(), true} }

// write returns the entry's index.
func (s *testServer) write(text string) uint64 {
	s.t.Helper()
	index, err := s.Propose(s.t.Context(), []byte(text))()
	must.NoError(s.t, err)
	return index.(uint64)
}

// listSurvivors asks for a recovery at the next start.
func (s *testServer) listSurvivors(survivors ...Member) {
	list, err := json.Marshal(survivors)
	must.NoError(s.t, err)
	must.NoError(s.t, os.WriteFile(filepath.Join(s.dir(), recoveryName), list, 0o600))
}

// form makes a cluster of servers, and returns its leader and the others.
func form(servers ...*testServer) (*testServer, []*testServer) {
	var founders []Member
	for _, s := range servers {
		founders = append(founders, s.member())
	}
	must.NoError(servers[0].t, servers[0].Bootstrap(founders))
	return leaderOf(servers...)
}

func startThree(t *testing.T, config Config) (*testServer, []*testServer) {
	return form(start(t, config), start(t, config), start(t, config))
}

func leaderOf(servers ...*testServer) (*testServer, []*testServer) {
	t, leader := servers[0].t, -1
	eventually(t, func() bool {
		leader = slices.IndexFunc(servers, func(s *testServer) bool { return s.Barrier(t.Context()) == nil })
		return leader >= 0
	})
	return servers[leader], slices.Delete(slices.Clone(servers), leader, leader+1)
}

func TestEntriesWaitForAFollowerUntilItReturnsOrIsRemoved(t *testing.T) {
	leader, followers := startThree(t, Config{Multiplier: 4})
	sendWhileDown := func(follower *testServer) <-chan error {
		follower.stop()
		outcome := make(chan error, 1)
		request := &raft.AppendEntriesRequest{Term: leader.Term(), PrevLogEntry: 1, PrevLogTerm: 1}
		request.ProtocolVersion = raft.ProtocolVersionMax
		request.Addr = []byte(leader.member().Address)
		go func() {
			outcome <- leader.transport.AppendEntries(follower.id, follower.transport.LocalAddr(), request, &raft.AppendEntriesResponse{})
		}()
		time.Sleep(100 * time.Millisecond)
		must.Zero(t, len(outcome))
		return outcome
	}
	outcome := sendWhileDown(followers[0])
	followers[0].restart()
	must.NoError(t, <-outcome)

	outcome = sendWhileDown(followers[1])
	must.NoError(t, leader.RemoveMember(t.Context(), followers[1].ID()))
	must.Error(t, <-outcome)
}
