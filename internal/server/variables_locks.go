package server

import (
	"cmp"
	"context"
	"errors"
	"sync"
	"time"

	"github.com/berth-scheduler/berth/internal/base/errkind"
	"github.com/berth-scheduler/berth/internal/base/uuid"
	"github.com/berth-scheduler/berth/internal/server/controller"
	"github.com/berth-scheduler/berth/internal/server/state"
)

const (
	defaultLockTime = 15 * time.Second
	minLockTTL      = 10 * time.Second
	maxLockTime     = 24 * time.Hour
	lockTick        = 500 * time.Millisecond
)

// newLock checks a request for a lock, and gives it its defaults and an ID.
func newLock(asked state.VariableLock) (*state.VariableLock, error) {
	lock := &state.VariableLock{ID: uuid.New(), TTL: cmp.Or(asked.TTL, defaultLockTime), Delay: cmp.Or(asked.Delay, defaultLockTime)}
	if lock.TTL < minLockTTL || lock.TTL > maxLockTime || lock.Delay < 0 || lock.Delay > maxLockTime {
		return nil, errkind.New(errkind.Invalid, "a lock's TTL must be from %s to 24h, and its delay from 0 to 24h", minLockTTL)
	}
	return lock, nil
}

// lockTimers has the time of each lock's last renewal, by the lock's Index. One
// that is new to this leader counts as just renewed, so an election frees none.
type lockTimers struct {
	mu      sync.Mutex
	renewed map[uint64]time.Time
}

// renew reports whether the lock was still in time.
func (l *lockTimers) renew(lock *state.VariableLock, now time.Time) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	if last, known := l.renewed[lock.Index]; known && now.Sub(last) > lock.TTL {
		return false
	}
	if l.renewed == nil {
		l.renewed = map[uint64]time.Time{}
	}
	l.renewed[lock.Index] = now
	return true
}

// lapsed returns the variables whose lock is due to be freed.
func (l *lockTimers) lapsed(store *state.Store, now time.Time) (due []*state.Variable) {
	l.mu.Lock()
	defer l.mu.Unlock()
	held := make(map[uint64]time.Time, len(l.renewed))
	for variable := range store.Snapshot().LockedVariables() {
		lock := variable.Lock
		held[lock.Index] = cmp.Or(l.renewed[lock.Index], now)
		if now.Sub(held[lock.Index]) > lock.TTL+lock.Delay {
			due = append(due, variable)
		}
	}
	l.renewed = held
	return due
}

// freeLapsedLocks is the leader's task to free the locks that nobody renews.
func (s *Server) freeLapsedLocks(ctx context.Context) {
	timers := &s.leading.Load().locks
	controller.Every(ctx, s.log, "free a lock", lockTick, func(ctx context.Context) (failures error) {
		for _, variable := range timers.lapsed(s.store, time.Now()) {
			name, lock := variable.Name, variable.Lock
			_, err := s.Write(ctx, &state.ReleaseLock{Time: time.Now().UnixNano(), Name: name, LockID: lock.ID, LapsedIndex: lock.Index})
			if err == nil {
				s.log.Info("freed a lock that was not renewed", "namespace", name.Namespace, "path", name.Path)
			} else if errkind.KindOf(err) != errkind.Conflict {
				failures = errors.Join(failures, err)
			}
		}
		return failures
	})
}

// RenewLock starts a lock's TTL afresh, and returns its variable. It costs no entry in the log.
func (s *Server) RenewLock(ctx context.Context, name state.VariableName, lockID string) (*state.Variable, error) {
	leading, err := s.awaitLeaderState(ctx)
	if err == nil {
		err = s.AwaitConsistent(ctx)
	}
	if err != nil {
		return nil, err
	}
	variable := s.store.Snapshot().Variable(name)
	switch {
	case variable == nil:
		return nil, errkind.New(errkind.NotFound, "variable not found")
	case variable.Lock == nil || variable.Lock.ID != lockID || !leading.locks.renew(variable.Lock, time.Now()):
		return nil, errkind.New(errkind.Conflict, "%w", &state.VariableConflict{Locked: true})
	}
	return variable, nil
}
