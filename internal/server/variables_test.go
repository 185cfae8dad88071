package server

import (
	"bytes"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"github.com/shoenig/test/must"

	"github.com/berth-scheduler/berth/internal/server/keyring"
	"github.com/berth-scheduler/berth/internal/server/state"
	structs "github.com/berth-scheduler/berth/nomad-structs"
)

func variableAt(path string) state.VariableName {
	return state.VariableName{Namespace: structs.DefaultNamespace, Path: path}
}

func putSecret(t *testing.T, s *Server, path string) *state.Variable {
	t.Helper()
	variable, err := s.PutVariable(t.Context(), VariableWrite{Name: variableAt(path), Items: map[string]string{"password": "hunter2"}})
	must.NoError(t, err)
	return variable
}

func readSecret(t *testing.T, s *Server, path string) error {
	t.Helper()
	must.NoError(t, s.AwaitConsistent(t.Context()))
	snapshot := s.State().Snapshot()
	items, err := s.Keyring.OpenVariable(snapshot, snapshot.Variable(variableAt(path)))
	if err == nil {
		must.Eq(t, map[string]string{"password": "hunter2"}, items)
	}
	return err
}

func TestAVariableIsSealedToItsName(t *testing.T) {
	t.Parallel()
	s := start(t, Config{})
	variable := putSecret(t, s, "a")
	for _, name := range []state.VariableName{variableAt("b"), {Namespace: "prod", Path: "a"}} {
		moved := *variable
		moved.Name = name
		_, err := s.Keyring.OpenVariable(s.State().Snapshot(), &moved)
		must.ErrorContains(t, err, "damaged")
	}

	other := start(t, Config{})
	must.NoError(t, other.RestoreSnapshot(t.Context(), bytes.NewReader(archiveOf(t, s))))
	must.NoError(t, readSecret(t, other, "a"))

	must.NoError(t, s.Close())
	must.False(t, onDisk(s, []byte("hunter2")))
}

func TestAKeyStaysUntilItsVariablesAreResealed(t *testing.T) {
	t.Parallel()
	s := start(t, Config{Keyring: keyring.Settings{GCThreshold: time.Nanosecond, GCInterval: 10 * time.Millisecond}})
	first := putSecret(t, s, "first")
	for i := range 100 { // more than one entry reseals
		putSecret(t, s, fmt.Sprint("more/", i))
	}
	unused, err := s.Keyring.Rotate(t.Context(), keyring.Rotation{})
	must.NoError(t, err)
	second, err := s.Keyring.Rotate(t.Context(), keyring.Rotation{})
	must.NoError(t, err)
	eventually(t, func() bool { return s.State().Snapshot().RootKey(unused.ID) == nil })
	must.Eq(t, second.ID, putSecret(t, s, "second").KeyID)
	must.NoError(t, readSecret(t, s, "first"))
	_, err = s.Keyring.Remove(t.Context(), first.KeyID, true)
	must.ErrorContains(t, err, "-full")
	_, err = s.Write(t.Context(), &state.DropSealingKey{ID: first.KeyID})
	must.ErrorContains(t, err, "in use")
	_, err = s.Write(t.Context(), &state.PutVariable{Variable: first})
	must.ErrorIs(t, err, state.ErrKeyRotated)

	_, err = s.Keyring.Rotate(t.Context(), keyring.Rotation{Full: true, From: time.Now().Add(time.Hour)})
	must.ErrorContains(t, err, "-now")
	third, err := s.Keyring.Rotate(t.Context(), keyring.Rotation{Full: true})
	must.NoError(t, err)
	eventually(t, func() bool {
		snapshot := s.State().Snapshot()
		return len(slices.Collect(snapshot.RootKeys())) == 1 && len(slices.Collect(snapshot.RetiredSealingKeys())) == 0
	})
	for variable := range state.Variables.List(s.State().Snapshot(), state.AllNamespaces, "") {
		must.Eq(t, third.ID, variable.KeyID)
		must.NoError(t, readSecret(t, s, variable.Name.Path))
	}
	must.Eq(t, first.ModifyIndex, s.State().Snapshot().Variable(first.Name).ModifyIndex)
}

func TestVariablesFollowTheKeyFile(t *testing.T) {
	t.Parallel()
	s := start(t, Config{})
	keyID := putSecret(t, s, "a").KeyID
	restartWith := func(letters ...string) {
		var lines []byte
		for _, letter := range letters {
			line, err := os.ReadFile(keyFile(t, letter))
			must.NoError(t, err)
			lines = append(append(lines, line...), '\n')
		}
		must.NoError(t, s.Close())
		config := s.config
		config.RPCAddr, config.Keyring.KeyFile = s.RPCAddr(), filepath.Join(t.TempDir(), "keys")
		must.NoError(t, os.WriteFile(config.Keyring.KeyFile, lines, 0o600))
		s = start(t, config)
		must.NoError(t, s.AwaitConsistent(t.Context()))
	}
	awaitResealed := func() {
		eventually(t, func() bool { return s.State().Snapshot().SealingKey(keyID) == nil })
		keyID = s.State().Snapshot().Variable(variableAt("a")).KeyID
		must.NoError(t, readSecret(t, s, "a"))
	}

	restartWith("a")
	awaitResealed()
	restartWith("b")
	must.ErrorContains(t, readSecret(t, s, "a"), "wrapped with another key")
	_, err := s.PutVariable(t.Context(), VariableWrite{Name: variableAt("b"), Items: map[string]string{"k": "v"}})
	must.ErrorContains(t, err, "wrapped with another key")
	restartWith("b", "a")
	awaitResealed()
	restartWith("b")
	must.NoError(t, readSecret(t, s, "a"))
}

func TestALockLapsesOnlyAfterItsTTLAndDelay(t *testing.T) {
	t.Parallel()
	s := start(t, Config{})
	name := putSecret(t, s, "a").Name
	held, err := s.PutVariable(t.Context(), VariableWrite{Name: name, Acquire: &state.VariableLock{TTL: time.Hour, Delay: time.Minute}})
	must.NoError(t, err)
	must.NoError(t, readSecret(t, s, "a"))
	write := func(lockID string) error {
		_, err := s.PutVariable(t.Context(), VariableWrite{Name: name, Items: map[string]string{"password": "hunter2"}, LockID: lockID})
		return err
	}

	s = restart(t, s)
	_, err = s.RenewLock(t.Context(), name, held.Lock.ID)
	must.NoError(t, err)
	must.NoError(t, write(held.Lock.ID))
	must.ErrorContains(t, write(""), "not the caller's")

	timers, began := &lockTimers{}, time.Now()
	must.SliceEmpty(t, timers.lapsed(s.State(), began))
	must.True(t, timers.renew(held.Lock, began.Add(time.Hour)))
	must.False(t, timers.renew(held.Lock, began.Add(2*time.Hour+time.Second)))
	must.SliceEmpty(t, timers.lapsed(s.State(), began.Add(2*time.Hour+time.Minute)))
	must.Len(t, 1, timers.lapsed(s.State(), began.Add(2*time.Hour+time.Minute+time.Second)))

	leading, err := s.awaitLeaderState(t.Context())
	must.NoError(t, err)
	must.True(t, leading.locks.renew(held.Lock, began.Add(-2*time.Hour)))
	eventually(t, func() bool { return s.State().Snapshot().Variable(name).Lock == nil })
	must.ErrorContains(t, write(held.Lock.ID), "not the caller's")
	must.NoError(t, write(""))
}
