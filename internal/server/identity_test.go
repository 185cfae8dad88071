package server

import (
	"encoding/base64"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/shoenig/test"
	"github.com/shoenig/test/must"

	"github.com/berth-scheduler/berth/internal/auth/identity"
	"github.com/berth-scheduler/berth/internal/base/errkind"
	"github.com/berth-scheduler/berth/internal/feature"
	"github.com/berth-scheduler/berth/internal/server/keyring"
	"github.com/berth-scheduler/berth/internal/server/state"
	"github.com/berth-scheduler/berth/internal/transport/rpc"
	"github.com/berth-scheduler/berth/internal/transport/tokens"
	structs "github.com/berth-scheduler/berth/nomad-structs"
)

// runIdentified places an allocation that exposes its default identity, and hides another.
func runIdentified(t *testing.T, s *Server) (*testNode, *structs.Allocation) {
	t.Helper()
	node, job := join(t, s), testJob("who", 1)
	task := job.TaskGroups[0].Tasks[0]
	task.Identity = &structs.WorkloadIdentity{Env: true}
	task.Identities = []*structs.WorkloadIdentity{{Name: "hidden"}}
	before := node.watch(0)
	_, err := s.RegisterJob(t.Context(), state.RegisterJob{Job: job})
	must.NoError(t, err)
	eventually(t, func() bool { return s.State().Snapshot().ActiveRootKey() != nil })
	return node, node.watch(before.Index).Allocs[0]
}

func (n *testNode) sign(alloc *structs.Allocation, name string) (string, error) {
	tokens, err := rpc.SignIdentities.Call(n.t.Context(), n.client,
		&rpc.SignRequest{Credentials: n.Credentials, AllocID: alloc.ID, Task: "t", Names: []string{name}})
	if err != nil {
		return "", err
	}
	return tokens.ByName[name], nil
}

func TestATokenIsForOneLivingAllocationOfTheNode(t *testing.T) {
	t.Parallel()
	s := start(t, Config{})
	node, alloc := runIdentified(t, s)
	token, err := node.sign(alloc, "default")
	must.NoError(t, err)
	claims, err := s.Keyring.AuthenticateWorkload(s.State().Snapshot(), token)
	must.NoError(t, err)
	must.Eq(t, alloc.ID, claims.AllocationID)

	_, err = node.sign(alloc, "hidden")
	must.Eq(t, errkind.Forbidden, errkind.KindOf(err))
	_, err = join(t, s).sign(alloc, "default")
	must.Eq(t, errkind.Forbidden, errkind.KindOf(err))

	node.release(alloc)
	_, err = s.Keyring.AuthenticateWorkload(s.State().Snapshot(), token)
	must.ErrorContains(t, err, "has ended")
	_, err = node.sign(alloc, "default")
	must.Eq(t, errkind.Forbidden, errkind.KindOf(err))
}

func TestKeysRotateByAgeAndStayWhileTokensNeedThem(t *testing.T) {
	t.Parallel()
	keys := keyring.Settings{RotationThreshold: time.Second, GCThreshold: time.Nanosecond, GCInterval: 10 * time.Millisecond}
	s := start(t, Config{Keyring: keys})
	node, alloc := runIdentified(t, s)
	token, err := node.sign(alloc, "default")
	must.NoError(t, err)
	signedBy := s.State().Snapshot().ActiveRootKey() // or a predecessor
	eventually(t, func() bool {
		// A later key shows that the leader has looked at the retired one since.
		snapshot := s.State().Snapshot()
		return snapshot.ActiveRootKey().ID != signedBy.ID && snapshot.PrepublishedRootKey() != nil
	})
	must.Positive(t, s.State().Snapshot().ActiveRootKey().PublishTime)
	must.SliceEmpty(t, s.State().Snapshot().RootKey(signedBy.ID).Private)
	_, err = s.Keyring.AuthenticateWorkload(s.State().Snapshot(), token)
	must.NoError(t, err)

	node.release(alloc)
	eventually(t, func() bool { return s.State().Snapshot().RootKey(signedBy.ID) == nil })
}

func keyFile(t *testing.T, letter string) string {
	path := filepath.Join(t.TempDir(), "keyring.key")
	must.NoError(t, os.WriteFile(path, []byte(base64.StdEncoding.EncodeToString([]byte(strings.Repeat(letter, 32)))), 0o600))
	return path
}

func TestTheKeyFile(t *testing.T) {
	t.Parallel()
	s := start(t, Config{})
	node, alloc := runIdentified(t, s)
	early, err := node.sign(alloc, "default")
	must.NoError(t, err)
	restartWith := func(file string) (signing error) {
		must.NoError(t, s.Close())
		config := s.config
		config.RPCAddr, config.Keyring.KeyFile = s.RPCAddr(), file
		s = start(t, config)
		eventually(t, func() bool {
			_, signing = node.sign(alloc, "default")
			return errkind.KindOf(signing) != errkind.Unavailable
		})
		_, err := s.Keyring.AuthenticateWorkload(s.State().Snapshot(), early)
		must.NoError(t, err)
		return signing
	}
	keys := func() []*state.RootKey { return slices.Collect(s.State().Snapshot().RootKeys()) }

	right := keyFile(t, "a")
	must.NoError(t, restartWith(right))
	eventually(t, func() bool { return len(keys()) == 2 })
	wrapped := keys()
	for _, key := range wrapped {
		must.True(t, key.Active && key.WrappedBy != "" || len(key.Private) == 0)
	}

	must.ErrorContains(t, restartWith(""), "keyring_key_file is not set")
	must.ErrorContains(t, restartWith(keyFile(t, "b")), "wrapped with another key")
	_, err = s.Keyring.Rotate(t.Context(), keyring.Rotation{})
	must.ErrorContains(t, err, "-force")
	must.NoError(t, restartWith(right))
	must.Eq(t, wrapped, keys())

	must.Error(t, restartWith(keyFile(t, "c")))
	_, err = s.Keyring.Rotate(t.Context(), keyring.Rotation{Force: true})
	must.NoError(t, err)
	_, err = node.sign(alloc, "default")
	must.NoError(t, err)

	_, err = New(Config{DataDir: t.TempDir(), RPCAddr: anyPort, Keyring: keyring.Settings{KeyFile: right + ".missing"}})
	must.ErrorContains(t, err, "keyring.key.missing")
}

func TestANamedIdentityExpiresIfItsNodeRenewsIt(t *testing.T) {
	t.Parallel()
	s := start(t, Config{})
	node, job := join(t, s), testJob("who", 1)
	task := job.TaskGroups[0].Tasks[0]
	task.Identity = &structs.WorkloadIdentity{Env: true}
	task.Identities = []*structs.WorkloadIdentity{{Name: "named", File: true, Audience: []string{identity.APIAudience}}}
	before := node.watch(0)
	result, err := s.RegisterJob(t.Context(), state.RegisterJob{Job: job})
	must.NoError(t, err)
	must.StrContains(t, strings.Join(result.Warnings, " "), "lasts an hour")
	alloc := node.watch(before.Index).Allocs[0]
	life := func(name string) time.Duration {
		token, err := node.sign(alloc, name)
		must.NoError(t, err)
		claims, err := s.Keyring.AuthenticateWorkload(s.State().Snapshot(), token)
		must.NoError(t, err)
		if claims.Expiry == nil {
			return 0
		}
		return claims.Expiry.Time().Sub(claims.IssuedAt.Time())
	}
	for level, want := range map[int]time.Duration{feature.First: 0, feature.Latest: time.Hour} {
		node.Node.FeatureLevel = level
		_, err := rpc.Register.Call(t.Context(), node.client, &node.RegisterRequest)
		must.NoError(t, err)
		must.Eq(t, want, life("named"))
		must.Eq(t, 0, life("default"))
	}
}

func TestANodesKeySpeaksOnlyForTheTemplatesOfItsLivingTasks(t *testing.T) {
	t.Parallel()
	s := start(t, Config{})
	node, job := join(t, s), testJob("who", 1)
	group := job.TaskGroups[0]
	plain := *group.Tasks[0]
	plain.Name = "plain"
	task := group.Tasks[0]
	task.Templates = []*structs.Template{{DestPath: "local/a", EmbeddedTmpl: "a"}}
	group.Tasks = append(group.Tasks, &plain)
	before := node.watch(0)
	_, err := s.RegisterJob(t.Context(), state.RegisterJob{Job: job})
	must.NoError(t, err)
	alloc := node.watch(before.Index).Allocs[0]
	sign := func(own *tokens.Templates, n *testNode, task *structs.Task, refused string) string {
		token, err := own.Token(t.Context(), n.client, n.Credentials, alloc.ID, task, refused)
		must.NoError(t, err)
		return token
	}
	check := func(token string) error {
		_, err := s.Keyring.AuthenticateWorkload(s.State().Snapshot(), token)
		return err
	}
	var own, others tokens.Templates
	token := sign(&own, node, task, "")
	claims, err := s.Keyring.AuthenticateWorkload(s.State().Snapshot(), token)
	must.NoError(t, err)
	must.Eq(t, alloc.ID+" t", claims.AllocationID+" "+claims.Task)
	must.Error(t, check(sign(&own, node, &plain, "")))
	must.Error(t, check(sign(&others, join(t, s), task, "")))
	must.Error(t, keyring.CheckIntroduction(s.State().Snapshot(), token, node.Node, time.Now()))

	brief := *task
	brief.Identity = &structs.WorkloadIdentity{TTL: time.Nanosecond}
	must.ErrorContains(t, check(sign(&own, node, &brief, "")), "expired")

	_, err = s.Keyring.Rotate(t.Context(), keyring.Rotation{})
	must.NoError(t, err)
	must.Error(t, check(token))
	token = sign(&own, node, task, token)
	must.NoError(t, check(token))

	node.release(alloc)
	must.Error(t, check(token))
}

func TestTheAlgorithmChangesAfterNotice(t *testing.T) {
	t.Parallel()
	s := start(t, Config{Keyring: keyring.Settings{Algorithm: identity.EdDSA}})
	node, alloc := runIdentified(t, s)
	early, err := node.sign(alloc, "default")
	must.NoError(t, err)
	must.Eq(t, identity.EdDSA, s.State().Snapshot().ActiveRootKey().Algorithm)

	must.NoError(t, s.Close())
	config := s.config
	config.RPCAddr, config.Keyring.Algorithm = s.RPCAddr(), ""
	s = start(t, config)
	eventually(t, func() bool { return s.State().Snapshot().PrepublishedRootKey() != nil })
	next := s.State().Snapshot().PrepublishedRootKey()
	must.Eq(t, identity.RS256, next.Algorithm)
	must.Between(t, 50*time.Minute, time.Until(time.Unix(0, next.PublishTime)), time.Hour)
	must.Eq(t, identity.EdDSA, s.State().Snapshot().ActiveRootKey().Algorithm)

	key, err := s.Keyring.Rotate(t.Context(), keyring.Rotation{})
	must.NoError(t, err)
	must.Eq(t, identity.RS256, key.Algorithm)
	_, err = s.Keyring.AuthenticateWorkload(s.State().Snapshot(), early)
	must.NoError(t, err)
}

func TestABurstThroughAFollowerIsSignedTaskByTask(t *testing.T) {
	t.Parallel()
	leader, followers := leaderOf(t, startThree(t, Config{})...)
	node, alloc := runIdentified(t, leader)
	client := rpc.NewClient([]string{followers[0].RPCAddr().String()}, nil)
	defer client.Close()
	var calls sync.WaitGroup
	for range runtime.GOMAXPROCS(0) { // more than the leader signs at once
		batcher := &tokens.Batcher{RPC: client, Credentials: node.Credentials, Timeout: time.Minute}
		for i := range 10 {
			calls.Go(func() {
				if i == 5 {
					_, err := batcher.Sign(t.Context(), alloc.ID, "t", []string{"hidden"})
					test.Eq(t, errkind.Forbidden, errkind.KindOf(err))
					return
				}
				signed, err := batcher.Sign(t.Context(), alloc.ID, "t", []string{"default"})
				test.NoError(t, err)
				_, err = leader.Keyring.AuthenticateWorkload(leader.State().Snapshot(), signed["default"])
				test.NoError(t, err)
			})
		}
	}
	calls.Wait()
}
