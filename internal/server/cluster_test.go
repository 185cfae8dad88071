package server

import (
	"bytes"
	"cmp"
	"context"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/shoenig/test/must"

	"github.com/berth-scheduler/berth/internal/base/errkind"
	"github.com/berth-scheduler/berth/internal/server/leadership"
	"github.com/berth-scheduler/berth/internal/server/membership"
	"github.com/berth-scheduler/berth/internal/server/state"
	"github.com/berth-scheduler/berth/internal/testenv"
	"github.com/berth-scheduler/berth/internal/transport/rpc"
	structs "github.com/berth-scheduler/berth/nomad-structs"
)

// startThree forms a cluster in which each server is told only of the one before.
func startThree(t *testing.T, config Config) []*Server {
	config.BootstrapExpect, config.RaftMultiplier = 3, cmp.Or(config.RaftMultiplier, 2)
	var servers []*Server
	for i := range 3 {
		config.Name = fmt.Sprint("s", i)
		servers = append(servers, start(t, config))
		config.RetryJoin = []string{servers[i].RPCAddr().String()}
	}
	eventually(t, func() bool {
		return !slices.ContainsFunc(servers, func(s *Server) bool { return s.dataDir.ClusterID() == "" })
	})
	return servers
}

// leaderOf returns the leader, and the other servers.
func leaderOf(t *testing.T, servers ...*Server) (*Server, []*Server) {
	t.Helper()
	leader := -1
	eventually(t, func() bool {
		leader = slices.IndexFunc(servers, func(s *Server) bool {
			leading, cancel := s.WhileLeading(t.Context())
			defer cancel()
			return leading.Err() == nil
		})
		return leader >= 0
	})
	return servers[leader], slices.Delete(slices.Clone(servers), leader, leader+1)
}

func restart(t *testing.T, s *Server) *Server {
	must.NoError(t, s.Close())
	config := s.config
	config.RPCAddr = s.RPCAddr()
	return start(t, config)
}

func awaitVoters(t *testing.T, asked *Server, want ...*Server) {
	t.Helper()
	eventually(t, func() bool {
		members := asked.Roster.Members(t.Context())
		return len(members) == len(want) && !slices.ContainsFunc(want, func(s *Server) bool {
			return !slices.ContainsFunc(members, func(m membership.Member) bool { return m.Voter && m.Alive && m.ID == s.consensus.ID() })
		})
	})
}

func TestNodesWorkThroughAFollowerAndAnElection(t *testing.T) {
	leader, followers := leaderOf(t, startThree(t, Config{})...)
	node := join(t, followers[0])
	empty := node.watch(0)
	must.Eq(t, errkind.Unavailable, errkind.KindOf(followers[0].AwaitConsistent(t.Context())))

	go func() { // the node's own HTTP routes
		if conn, err := node.client.HTTPListener().Accept(); err == nil {
			_, _ = io.WriteString(conn, "logs")
			conn.Close()
		}
	}()
	conn, err := followers[1].Nodes.Dial(t.Context(), node.Node.ID)
	must.NoError(t, err)
	text, err := io.ReadAll(conn)
	must.NoError(t, err)
	must.Eq(t, "logs", string(text))

	run(t, leader, "before", 1)
	first := node.watch(empty.Index)
	must.NoError(t, leader.Close())
	leader, _ = leaderOf(t, followers...)
	run(t, leader, "after", 1)
	must.Eq(t, "after", node.watch(first.Index).Allocs[0].JobID)
}

func TestAFollowerFarBehindGetsASnapshot(t *testing.T) {
	leader, followers := leaderOf(t, startThree(t, Config{TrailingLogs: 1})...)
	must.NoError(t, followers[0].Close())
	for i := range 10 {
		run(t, leader, fmt.Sprint("job", i), 1)
	}
	must.NoError(t, leader.consensus.Snapshot(t.Context()))
	returned := restart(t, followers[0])
	eventually(t, func() bool { return countsOf(returned, "job9").Queued == 1 })
	installed, err := os.ReadDir(filepath.Join(returned.config.DataDir, "snapshots"))
	must.NoError(t, err)
	must.Len(t, 1, installed)
}

func TestADeadServerIsRemovedOnceReplaced(t *testing.T) {
	leader, followers := leaderOf(t, startThree(t, Config{DeadServerThreshold: time.Millisecond})...)
	must.NoError(t, followers[0].Close())
	// The first pass finds it silent, and the second dead.
	ctx, stop := context.WithCancel(t.Context())
	passes := 0
	leader.Roster.Keep(ctx, func(context.Context) error {
		passes++
		if passes == 2 {
			stop()
		}
		return nil
	})
	must.Len(t, 3, leader.Roster.Peers())

	replacement := start(t, Config{RetryJoin: []string{followers[1].RPCAddr().String()}})
	awaitVoters(t, leader, leader, followers[1], replacement)
	returned := restart(t, followers[0])
	awaitVoters(t, leader, leader, followers[1], replacement, returned)
}

func TestAServerThatLostItsDataJoinsAsANewOne(t *testing.T) {
	leader, followers := leaderOf(t, startThree(t, Config{})...)
	followers[0].config.DataDir = t.TempDir()
	followers[0].config.RetryJoin = []string{leader.RPCAddr().String()}
	wiped := restart(t, followers[0])
	awaitVoters(t, leader, leader, followers[1], wiped)
}

func TestTheLeaderLeaves(t *testing.T) {
	leader, followers := leaderOf(t, startThree(t, Config{})...)
	must.NoError(t, leader.Roster.Leave(t.Context()))
	awaitVoters(t, followers[0], followers...)
}

func TestTheLeadIsNotHandedToADeadServer(t *testing.T) {
	leader, followers := leaderOf(t, startThree(t, Config{})...)
	must.NoError(t, followers[0].Close())
	eventually(t, func() bool { return leader.Roster.StepDown(t.Context()) == nil && followers[1].consensus.IsLeader() })
}

func listSurvivors(t *testing.T, survivors ...*Server) {
	var list []string
	for _, s := range survivors {
		list = append(list, fmt.Sprintf(`{"id": %q, "address": %q}`, s.consensus.ID(), s.RPCAddr()))
	}
	for _, s := range survivors {
		must.NoError(t, os.WriteFile(filepath.Join(s.config.DataDir, "peers.json"), []byte("["+strings.Join(list, ",")+"]"), 0o600))
	}
}

func TestTheLastServerRecoversWithAPeersFile(t *testing.T) {
	leader, followers := leaderOf(t, startThree(t, Config{})...)
	run(t, leader, "web", 1)
	for _, s := range append(followers, leader) {
		must.NoError(t, s.Close())
	}
	listSurvivors(t, leader)
	alone, _ := leaderOf(t, restart(t, leader))
	must.NotNil(t, alone.State().Snapshot().Job(keyOf("web")))
}

func TestASurvivorThatGotFurtherAndStartsLastTakesTheOthersState(t *testing.T) {
	ahead, behind := leaderOf(t, startThree(t, Config{DeadServerThreshold: time.Hour})...)
	run(t, ahead, "shared", 1)
	for _, s := range behind {
		eventually(t, func() bool { return s.State().Snapshot().Job(keyOf("shared")) != nil })
		must.NoError(t, s.Close())
	}
	// Alone, it plays a majority that went on into later terms.
	listSurvivors(t, ahead)
	ahead = restart(t, ahead)
	for i := range 10 {
		run(t, ahead, fmt.Sprint("lost", i), 1)
	}
	must.NoError(t, ahead.Close())

	listSurvivors(t, append(behind, ahead)...)
	leader, _ := leaderOf(t, restart(t, behind[0]), restart(t, behind[1]))
	must.Greater(t, ahead.consensus.Term(), leader.consensus.Term())
	run(t, leader, "new", 1)
	ahead = restart(t, ahead)
	eventually(t, func() bool { return ahead.State().Snapshot().Job(keyOf("new")) != nil })
	must.Nil(t, ahead.State().Snapshot().Job(keyOf("lost0")))
}

func TestStrangersCannotJoin(t *testing.T) {
	s := start(t, Config{})
	eventually(t, func() bool { return s.dataDir.ClusterID() != "" })
	asServer := rpc.NewPeerClient(s.RPCAddr().String(), nil)
	defer asServer.Close()
	for cause, member := range map[string]rpc.Member{
		"different clusters": {Region: s.Region(), ClusterID: "other"},
		"has one region":     {Region: "other"},
		"upgrade it":         {Region: s.Region()},
	} {
		_, err := rpc.Join.Call(t.Context(), asServer, &member)
		must.ErrorContains(t, err, cause)
	}
	_, err := rpc.Join.Call(t.Context(), join(t, s).client, &rpc.Member{Region: s.Region()})
	must.Eq(t, errkind.Forbidden, errkind.KindOf(err))
}

func archiveOf(t *testing.T, s *Server) []byte {
	archive, err := s.SaveSnapshot()
	must.NoError(t, err)
	defer archive.Close()
	saved, err := io.ReadAll(archive)
	must.NoError(t, err)
	return saved
}

func TestAfterARestoreNodesAreAskedBeforeTheyGetWork(t *testing.T) {
	leader, followers := leaderOf(t, startThree(t, Config{})...)
	node := join(t, followers[0])
	saved, empty := archiveOf(t, leader), node.watch(0)
	run(t, leader, "later", 3)
	for _, alloc := range node.watch(empty.Index).Allocs {
		node.Holding = append(node.Holding, alloc.ID)
	}

	damaged := bytes.Clone(saved)
	damaged[len(damaged)/2] ^= 1
	must.Eq(t, errkind.Invalid, errkind.KindOf(leader.RestoreSnapshot(t.Context(), bytes.NewReader(damaged))))
	must.Eq(t, 3, countsOf(leader, "later").Starting)

	must.NoError(t, leader.RestoreSnapshot(t.Context(), bytes.NewReader(saved)))
	_, err := rpc.Watch.Call(t.Context(), node.client, &rpc.WatchRequest{Credentials: node.Credentials, After: 1})
	must.Eq(t, errkind.NotFound, errkind.KindOf(err))
	must.NoError(t, node.register())
	must.SliceEmpty(t, node.watch(0).Allocs)
	run(t, leader, "new", 1)
	explained, err := leader.ExplainJob(t.Context(), keyOf("new"), nil)
	must.NoError(t, err)
	must.Eq(t, structs.ReasonNodeInitializing, explained.Groups["g"].Failure.Reasons[0].Reason)

	node.Holding = nil
	must.NoError(t, node.register())
	follower := restart(t, followers[1])
	eventually(t, func() bool { return countsOf(follower, "new").Starting == 1 })
	must.Nil(t, follower.State().Snapshot().Job(keyOf("later")))
}

func TestGarbageIsCollectedInTime(t *testing.T) {
	s := start(t, Config{GCInterval: time.Millisecond, Retention: state.Retention{Jobs: time.Millisecond}})
	run(t, s, "web", 1)
	_, err := s.Write(t.Context(), &state.StopJob{Stamp: state.NewStamp(), Job: keyOf("web")})
	must.NoError(t, err)
	eventually(t, func() bool { return s.State().Snapshot().Job(keyOf("web")) == nil })
	must.SliceEmpty(t, slices.Collect(s.State().Snapshot().Evals("")))
}

func TestAWipedServerDoesNotVoteAsItsPredecessor(t *testing.T) {
	a, others := leaderOf(t, startThree(t, Config{})...)
	b, c := others[0], others[1]
	must.NoError(t, b.Close())
	run(t, a, "acknowledged", 1)
	must.NoError(t, a.Close())
	c.config.DataDir, c.config.RetryJoin = t.TempDir(), []string{b.RPCAddr().String()}
	b = restart(t, b)
	c = restart(t, c)

	_, err := b.Leads(t.Context())
	must.ErrorIs(t, err, leadership.ErrNoLeader)
	a = restart(t, a)
	awaitVoters(t, a, a, b, c)
	eventually(t, func() bool { return c.State().Snapshot().Job(keyOf("acknowledged")) != nil })
}

func TestAFullDiskIsNotBlamedOnTheArchive(t *testing.T) {
	if !testenv.Isolate(t) {
		return
	}
	const dir, size = "/run/disk", 2 << 20
	must.NoError(t, os.MkdirAll(dir, 0o700))
	must.NoError(t, exec.Command("mount", "-t", "tmpfs", "-o", fmt.Sprint("size=", size), "disk", dir).Run())
	s := start(t, Config{DataDir: dir})
	settledIndex(t, s)
	archive := archiveOf(t, s)
	must.ErrorIs(t, os.WriteFile(dir+"/filler", make([]byte, size), 0o600), syscall.ENOSPC)

	err := s.RestoreSnapshot(t.Context(), bytes.NewReader(archive))
	must.ErrorIs(t, err, syscall.ENOSPC)
	must.Eq(t, errkind.Unavailable, errkind.KindOf(err))
}
