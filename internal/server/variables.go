package server

import (
	"context"
	"errors"
	"strings"
	"time"

	"github.com/berth-scheduler/berth/internal/base/errkind"
	"github.com/berth-scheduler/berth/internal/base/pattern"
	"github.com/berth-scheduler/berth/internal/server/state"
)

// maxVariableSize bounds the bytes of a variable's keys and values together.
const maxVariableSize = 64 << 10

var validVariablePath = pattern.NewLazy(`^[a-zA-Z0-9_~/-]{1,128}$`)

func checkVariable(path string, items map[string]string) error {
	size := 0
	for key, value := range items {
		size += len(key) + len(value)
	}
	switch {
	case !validVariablePath.MatchString(path):
		return errkind.New(errkind.Invalid, "%q cannot be a variable's path: use up to 128 letters, digits and the characters - _ ~ /", path)
	case path[0] == '/':
		return errkind.New(errkind.Invalid, "a variable's path cannot start with a slash: use %q", strings.TrimLeft(path, "/"))
	case isReservedPath(path):
		return errkind.New(errkind.Invalid, "the path %q is reserved: under nomad/, use nomad/jobs or below, or nomad/job-templates/NAME", path)
	case size > maxVariableSize:
		return errkind.New(errkind.Invalid, "the variable's keys and values take %d bytes, and the limit is %d KiB: split it",
			size, maxVariableSize>>10)
	}
	return nil
}

func isReservedPath(path string) bool {
	parts := strings.Split(path, "/")
	return parts[0] == "nomad" && (len(parts) < 2 || parts[1] != "jobs") && (len(parts) != 3 || parts[1] != "job-templates")
}

// VariableWrite asks to store a variable.
type VariableWrite struct {
	Name  state.VariableName
	Items map[string]string
	// ExpectIndex, if set, is the ModifyIndex that the variable must have; 0 for a new one.
	ExpectIndex *uint64
	// LockID is that of the lock that the writer holds, if any.
	LockID string
	// Acquire asks for the variable's lock, with a TTL and a Delay. Without Items it keeps those that are there.
	Acquire *state.VariableLock
}

// PutVariable encrypts and stores a variable, and returns it as stored.
// If its index or its lock is another, the error is a *state.VariableConflict.
func (s *Server) PutVariable(ctx context.Context, write VariableWrite) (*state.Variable, error) {
	variable := state.Variable{Name: write.Name}
	err := checkVariable(write.Name.Path, write.Items)
	if err == nil && write.Acquire != nil {
		variable.Lock, err = newLock(*write.Acquire)
	} else if err == nil && len(write.Items) == 0 {
		err = errkind.New(errkind.Invalid, "a variable needs at least one item: to remove it, use `berth var purge`")
	}
	if err != nil {
		return nil, err
	}
	for {
		sealed, err := s.Keyring.SealVariable(ctx, variable, write.Items)
		if err != nil {
			return nil, err
		}
		sealed.ModifyTime = time.Now().UnixNano()
		result, err := s.Write(ctx, &state.PutVariable{
			Variable: sealed, ExpectIndex: write.ExpectIndex, LockID: write.LockID, KeepItems: len(write.Items) == 0,
		})
		if err == nil {
			return result.Variable, nil
		}
		if !errors.Is(err, state.ErrKeyRotated) {
			return nil, err
		}
	}
}
