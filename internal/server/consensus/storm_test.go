package consensus

import (
	"context"
	"flag"
	"fmt"
	"maps"
	"math/rand/v2"
	"net"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/shoenig/test/must"

	"github.com/berth-scheduler/berth/internal/base/retry"
)

var storms = flag.Int("storms", 2, "the `number` of clusters that TestReplicasAgreeThroughElections puts through every fault")

// flakyLink is a guard that plays a server's network.
type flakyLink struct {
	stalled sync.RWMutex // locked while nothing gets through
	loss    atomic.Int32 // the percentage of what arrives that is lost, with its connection
}

func (l *flakyLink) Accept(_ context.Context, conn net.Conn) (net.Conn, bool, error) {
	return flakyConn{conn, l}, true, nil
}

func (l *flakyLink) Connect(_ context.Context, conn net.Conn) (net.Conn, error) {
	return flakyConn{conn, l}, nil
}

func (l *flakyLink) stall() (end func()) {
	l.stalled.Lock()
	return l.stalled.Unlock
}

func (l *flakyLink) lose(percent int32) (end func()) {
	l.loss.Store(percent)
	return func() { l.loss.Store(0) }
}

func (l *flakyLink) await() {
	l.stalled.RLock()
	defer l.stalled.RUnlock()
}

type flakyConn struct {
	net.Conn
	link *flakyLink
}

func (c flakyConn) Read(buffer []byte) (int, error) {
	n, err := c.Conn.Read(buffer)
	c.link.await()
	if rand.Int32N(100) < c.link.loss.Load() {
		c.Close()
		return 0, net.ErrClosed
	}
	return n, err
}

func (c flakyConn) Write(buffer []byte) (int, error) {
	c.link.await()
	if c.link.loss.Load() == 100 {
		return 0, net.ErrClosed
	}
	return c.Conn.Write(buffer)
}

func linkOf(s *testServer) *flakyLink { return s.config.Guard.(*flakyLink) }

// storm is a cluster with short logs, whose first server is slow to doubt that it leads, as one that was paused is.
type storm struct {
	t       *testing.T
	servers []*testServer
	written atomic.Int64

	mu           sync.Mutex
	acknowledged map[string]uint64 // the index of each entry
}

func newStorm(t *testing.T, trailingLogs uint64) *storm {
	s := &storm{t: t, acknowledged: map[string]uint64{}}
	for _, multiplier := range []int{8, 1, 1} {
		s.servers = append(s.servers, start(t, Config{
			Guard: &flakyLink{}, Multiplier: multiplier,
			SnapshotInterval: 200 * time.Millisecond, SnapshotThreshold: 20, TrailingLogs: trailingLogs,
		}))
	}
	form(s.servers...)
	return s
}

func (s *storm) elect(next *testServer) {
	eventually(s.t, func() bool {
		for _, server := range s.servers {
			if server != next && server.IsLeader() {
				_ = server.TransferLeadership(s.t.Context(), next.member()) // the outcome tells
			}
		}
		return next.Barrier(s.t.Context()) == nil
	})
}

// write offers each server writes, whether or not it leads, until the function returned is called.
// The first gets fewer, so that a successor's log soon outgrows its own.
func (s *storm) write() (stop func()) {
	ctx, cancel := context.WithCancel(s.t.Context())
	var writers sync.WaitGroup
	for i, server := range s.servers {
		writers.Go(func() {
			for retry.Sleep(ctx, rand.N(time.Duration([]int{80, 15, 15}[i])*time.Millisecond)) {
				name := fmt.Sprint("storm-", s.written.Add(1))
				outcome := server.Propose(ctx, []byte(name))
				writers.Go(func() {
					if index, err := outcome(); err == nil {
						s.mu.Lock()
						defer s.mu.Unlock()
						s.acknowledged[name] = index.(uint64)
					}
				})
			}
		})
	}
	return func() {
		cancel()
		writers.Wait()
	}
}

// awaitAgreement compares the replicas once each has applied a last write.
func (s *storm) awaitAgreement(after string) {
	last := fmt.Sprint("last-", s.written.Add(1))
	ctx, cancel := context.WithTimeout(s.t.Context(), time.Minute)
	defer cancel()
	eventually(s.t, func() bool {
		return slices.ContainsFunc(s.servers, func(server *testServer) bool {
			_, err := server.Propose(ctx, []byte(last))()
			return err == nil
		})
	})
	var replicas []map[string]uint64
	for i, server := range s.servers {
		eventually(s.t, func() bool { return server.halted.Err() != nil || server.notebook.has(last) })
		must.NoError(s.t, context.Cause(server.halted))
		replica := map[string]uint64{}
		for _, entry := range server.notebook.read() {
			if name := string(entry.Data); strings.HasPrefix(name, "storm-") {
				replica[name] = entry.Index
			}
		}
		replicas = append(replicas, replica)
		must.True(s.t, maps.Equal(replicas[0], replica), must.Sprintf("server %d differs from the first after: %s", i, after))
	}
	for name, index := range s.acknowledged {
		must.Eq(s.t, index, replicas[0][name], must.Sprintf("%s was acknowledged, and is lost after: %s", name, after))
	}
}

// Each fault returns what ends it. The first server leads when it begins.
var stormFaults = map[string]func(*storm) (end func()){
	"the leader stalls":         func(s *storm) func() { return linkOf(s.servers[0]).stall() },
	"a follower stalls":         func(s *storm) func() { return linkOf(s.servers[1]).stall() },
	"the leader loses messages": func(s *storm) func() { return linkOf(s.servers[0]).lose(25) },
	"the leader stalls, and then loses messages": func(s *storm) func() {
		resume := linkOf(s.servers[0]).stall()
		return func() {
			defer linkOf(s.servers[0]).lose(25)()
			resume()
			time.Sleep(time.Second)
		}
	},
	"the leader stalls, and then restarts": func(s *storm) func() {
		resume := linkOf(s.servers[0]).stall()
		return func() {
			must.NoError(s.t, s.servers[0].Disconnect())
			resume()
			s.servers[0] = s.servers[0].restart()
		}
	},
	"the leader is cut off, and the others restart as it returns": func(s *storm) func() {
		heal := linkOf(s.servers[0]).lose(100)
		return func() {
			heal()
			time.Sleep(rand.N(400 * time.Millisecond))
			defer linkOf(s.servers[0]).lose(100)() // a server that crashes sends no last entries
			s.servers[1], s.servers[2] = s.servers[1].restart(), s.servers[2].restart()
		}
	},
}

func TestReplicasAgreeThroughElections(t *testing.T) {
	for i := range *storms {
		t.Run(fmt.Sprint(i), func(t *testing.T) {
			t.Parallel()
			s := newStorm(t, []uint64{1000, 5}[i%2])
			for name, inflict := range stormFaults {
				s.elect(s.servers[0])
				stop := s.write()
				time.Sleep(100 * time.Millisecond)
				end := inflict(s)
				time.Sleep(time.Second + rand.N(2*time.Second))
				end()
				time.Sleep(200 * time.Millisecond)
				stop()
				s.awaitAgreement(name)
			}
			must.MapNotEmpty(t, s.acknowledged)
		})
	}
}

func TestARestoreByALeaderThatIsCutOffStopsOnlyThatServer(t *testing.T) {
	s := newStorm(t, 1000)
	deposed := s.servers[0]
	s.elect(deposed)
	heal := linkOf(deposed).lose(100)
	saved := story{}.then(3, 2).saved(t)
	must.Error(t, deposed.Restore(1000, int64(saved.Len()), saved))
	leaderOf(s.servers[1:]...)
	heal()

	eventually(t, func() bool { return deposed.halted.Err() != nil })
	must.ErrorContains(t, context.Cause(deposed.halted), "went on without")
	deposed.config.Dir = nil
	s.servers[0] = deposed.restart()
	eventually(t, func() bool {
		leader, _ := leaderOf(s.servers[1:]...)
		return leader.RemoveMember(t.Context(), deposed.ID()) == nil && leader.PutMember(t.Context(), s.servers[0].member()) == nil
	})
	s.awaitAgreement("the restore")
	must.False(t, s.servers[0].notebook.has(story{2}.name(1)))
}
