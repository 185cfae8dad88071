package httpapi

import (
	"cmp"
	"time"

	"github.com/berth-scheduler/berth/internal/api"
	"github.com/berth-scheduler/berth/internal/server/state"
)

// The parameters that make a PUT of a variable an operation on its lock.
const (
	lockAcquire = "lock-acquire"
	lockRenew   = "lock-renew"
	lockRelease = "lock-release"
)

// lockOperation returns the one that the request names, or "".
func (r *request) lockOperation() (operation string, err error) {
	for _, name := range []string{lockAcquire, lockRenew, lockRelease} {
		if !r.query.Has(name) {
			continue
		}
		if operation != "" || r.query.Has("cas") {
			return "", invalid("use only one of cas, %s, %s and %s", lockAcquire, lockRenew, lockRelease)
		}
		operation = name
	}
	return operation, nil
}

func askedLock(lock *api.VariableLock) (*state.VariableLock, error) {
	ttl, badTTL := time.ParseDuration(cmp.Or(lock.TTL, "0"))
	delay, badDelay := time.ParseDuration(cmp.Or(lock.LockDelay, "0"))
	if badTTL != nil || badDelay != nil {
		return nil, invalid(`a lock's TTL and LockDelay must be durations, such as "15s"`)
	}
	return &state.VariableLock{TTL: ttl, Delay: delay}, nil
}

// withLock is variableStub for the lock's holder, or for a management token.
func withLock(v *state.Variable) api.VariableStub {
	stub := variableStub(v)
	if v.Lock != nil {
		stub.Lock = &api.VariableLock{ID: v.Lock.ID, TTL: v.Lock.TTL.String(), LockDelay: v.Lock.Delay.String()}
	}
	return stub
}

// showVariable hides the lock, whose ID lets anyone act as its holder.
func (r *request) showVariable(v *state.Variable) api.VariableStub {
	if r.grants.Management() {
		return withLock(v)
	}
	return variableStub(v)
}

func (h *handler) renewLock(r *request, name state.VariableName, lockID string) error {
	variable, err := h.Server.RenewLock(r.Context(), name, lockID)
	if err != nil {
		return h.replyConflict(r, name, err)
	}
	setIndex(r.w, variable.ModifyIndex)
	return r.reply(withLock(variable))
}

func (h *handler) releaseLock(r *request, name state.VariableName, lockID string) error {
	index, err := h.write(r, &state.ReleaseLock{Time: time.Now().UnixNano(), Name: name, LockID: lockID})
	if err != nil {
		return h.replyConflict(r, name, err)
	}
	stub := api.VariableStub{Namespace: name.Namespace, Path: name.Path}
	if variable := h.Server.State().Snapshot().Variable(name); variable != nil {
		stub = variableStub(variable)
	}
	setIndex(r.w, index)
	return r.reply(stub)
}
