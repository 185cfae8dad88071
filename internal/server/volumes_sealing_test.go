package server

import (
	"bytes"
	"context"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/shoenig/test/must"

	"github.com/berth-scheduler/berth/internal/resource/csi"
	"github.com/berth-scheduler/berth/internal/server/keyring"
	"github.com/berth-scheduler/berth/internal/server/state"
	structs "github.com/berth-scheduler/berth/nomad-structs"
)

// onDisk reports whether a server's files hold a secret. One that cannot be read may.
func onDisk(s *Server, secret []byte) (found bool) {
	err := filepath.WalkDir(s.config.DataDir, func(path string, entry fs.DirEntry, err error) error {
		if err != nil || entry.IsDir() {
			return err
		}
		stored, err := os.ReadFile(path)
		found = found || bytes.Contains(stored, secret)
		return err
	})
	return found || err != nil
}

func TestVolumeSecretsInTheClearAreSealedAndErased(t *testing.T) {
	servers := startThree(t, Config{Keyring: keyring.Settings{KeyFile: keyFile(t, "a")}})
	leader, followers := leaderOf(t, servers...)
	plain := &structs.CSIVolume{
		ID: "db", Namespace: structs.DefaultNamespace, Secrets: map[string]string{"password": "hunter2"},
		MountOptions: &structs.CSIMountOptions{FSType: "cifs", MountFlags: []string{"ro", "pass=hunter2"}},
	}
	stored := func(s *Server) *structs.CSIVolume { return s.State().Snapshot().Volume(plain.Namespace, plain.ID) }
	opens := func(s *Server) {
		t.Helper()
		opened, err := s.Keyring.OpenVolume(stored(s))
		must.NoError(t, err)
		must.Eq(t, plain.Secrets, opened.Secrets)
		must.Eq(t, plain.MountOptions, opened.MountOptions)
	}

	// The first release stored it so, in the log and in a snapshot. One server misses all that follows.
	must.NoError(t, followers[0].Close())
	var exposed bool
	err := leader.exclusively(t.Context(), func(ctx context.Context) error { // so that it is not sealed meanwhile
		_, err := leader.propose(ctx, &state.PutVolume{Volume: plain})()
		err = errors.Join(err, leader.consensus.Snapshot(ctx))
		exposed = onDisk(leader, []byte("hunter2"))
		return err
	})
	must.NoError(t, err)
	must.True(t, exposed)

	erased := func(s *Server) {
		eventually(t, func() bool { return stored(s) != nil && stored(s).KeyID != "" && !onDisk(s, []byte("hunter2")) })
		opens(s)
	}
	erased(leader)
	erased(followers[1])
	erased(restart(t, followers[0]))
	must.Eq(t, []string{csi.Redacted}, stored(leader).MountOptions.MountFlags)
	moved := *stored(leader)
	moved.Namespace = "other"
	_, err = leader.Keyring.OpenVolume(&moved)
	must.ErrorContains(t, err, "damaged")

	first := stored(leader).KeyID
	_, err = leader.Keyring.Rotate(t.Context(), keyring.Rotation{})
	must.NoError(t, err)
	_, err = leader.Keyring.Remove(t.Context(), first, true)
	must.ErrorContains(t, err, `the secrets of volume "db"`)
	_, err = leader.Keyring.Rotate(t.Context(), keyring.Rotation{Full: true})
	must.NoError(t, err)
	eventually(t, func() bool { return leader.State().Snapshot().SealingKey(first) == nil })
	opens(leader)
	erased(restart(t, leader))
}

func TestAClusterTakesAKeyFileOneServerAtATime(t *testing.T) {
	servers := startThree(t, Config{})
	leader, _ := leaderOf(t, servers...)
	keyID := putSecret(t, leader, "a").KeyID
	exposed := [][]byte{leader.State().Snapshot().SealingKey(keyID).Secret, leader.State().Snapshot().RootKey(keyID).Private}
	must.True(t, onDisk(leader, exposed[0]) && onDisk(leader, exposed[1]))
	file := keyFile(t, "a")
	give := func(i int) {
		must.NoError(t, servers[i].Close())
		config := servers[i].config
		config.RPCAddr, config.Keyring.KeyFile = servers[i].RPCAddr(), file
		servers[i] = start(t, config)
	}
	give(0)
	give(1)
	// Even a key that is made meanwhile must serve the server without the file.
	eventually(t, func() bool {
		leader, _ = leaderOf(t, servers...)
		if leader == servers[2] {
			_ = leader.Roster.StepDown(t.Context()) // it is tried again
			return false
		}
		_, err := leader.Keyring.Rotate(t.Context(), keyring.Rotation{})
		return err == nil
	})
	must.Eq(t, "", leader.State().Snapshot().ActiveRootKey().WrappedBy)

	give(2)
	for _, s := range servers {
		eventually(t, func() bool {
			snapshot := s.State().Snapshot()
			return snapshot.ExposedBefore() > 0 && snapshot.SealingKey(keyID) == nil &&
				!slices.ContainsFunc(exposed, func(secret []byte) bool { return onDisk(s, secret) })
		})
		snapshot := s.State().Snapshot()
		items, err := s.Keyring.OpenVariable(snapshot, snapshot.Variable(variableAt("a")))
		must.NoError(t, err)
		must.Eq(t, "hunter2", items["password"])
	}
}
