package fleet

import (
	"context"
	"errors"
	"io/fs"
	"slices"
	"sync"
	"time"

	"github.com/berth-scheduler/berth/internal/base/durable"
	"github.com/berth-scheduler/berth/internal/base/retry"
	structs "github.com/berth-scheduler/berth/nomad-structs"
)

const (
	contactName = "contact"
	// silenceCheck bounds how late a stop is.
	silenceCheck = 500 * time.Millisecond
)

// contact is the last heartbeat that succeeded.
type contact struct {
	At  time.Time // when it was sent
	TTL time.Duration
}

// deadline allows for a limit shorter than the time between two heartbeats.
func (c contact) deadline(limit time.Duration) time.Time { return c.At.Add(max(limit, c.TTL)) }

// silence is what stop_on_client_after needs.
type silence struct {
	store durable.Dir[contact]
	// saving orders the writes. latest is under the fleet's lock.
	saving        sync.Mutex
	latest, saved contact
}

func openSilence(stateDir string) (*silence, error) {
	s := &silence{store: durable.Dir[contact]{Path: stateDir, Format: 1}}
	saved, err := s.store.Load(contactName)
	if errors.Is(err, fs.ErrNotExist) {
		// Without a record, silence counts from now.
		s.latest.At = time.Now()
		return s, nil
	} else if err != nil {
		return nil, err
	}
	s.latest, s.saved = *saved, *saved
	return s, nil
}

func silenceLimit(group *structs.TaskGroup) time.Duration {
	if group == nil || group.Disconnect == nil || group.Disconnect.StopOnClientAfter == nil {
		return 0
	}
	return *group.Disconnect.StopOnClientAfter
}

// Heard records a heartbeat that succeeded, and the lease that it won.
func (f *Fleet) Heard(sent time.Time, ttl time.Duration) {
	f.mu.Lock()
	defer f.mu.Unlock()
	// Wall time, unlike monotonic time, goes on while the host is suspended.
	f.silence.latest = contact{sent.Round(0), ttl}
}

// prepareForSilence runs before allocations are saved, or after a crash they
// would be measured from a contact from long before they came.
func (f *Fleet) prepareForSilence(allocs []*structs.Allocation) {
	if slices.ContainsFunc(allocs, func(alloc *structs.Allocation) bool { return silenceLimit(alloc.Group()) > 0 }) {
		f.saveContact()
	}
}

func (f *Fleet) saveContact() {
	s := f.silence
	s.saving.Lock()
	defer s.saving.Unlock()
	f.mu.Lock()
	latest := s.latest
	f.mu.Unlock()
	if latest == s.saved {
		return
	}
	s.saved = latest
	if err := s.store.Save(contactName, &latest); err != nil {
		f.host.Log.Warn("cannot save the time of the last heartbeat", "error", err)
	}
}

// WatchSilence applies stop_on_client_after until ctx ends. A node where no
// allocation has it writes nothing.
func (f *Fleet) WatchSilence(ctx context.Context) {
	for {
		if f.stopCutOff() {
			f.saveContact()
		}
		if !retry.Sleep(ctx, silenceCheck) {
			return
		}
	}
}

// stopCutOff stops the allocations whose time is up, and reports whether others have a limit.
func (f *Fleet) stopCutOff() (waiting bool) {
	f.mu.Lock()
	defer f.mu.Unlock()
	now := time.Now()
	for _, r := range f.runners {
		status := r.Status()
		switch limit := silenceLimit(status.Group); {
		case limit == 0 || status.Report.Vacated:
		case now.Before(f.silence.latest.deadline(limit)):
			waiting = true
		default:
			r.CutOff()
		}
	}
	return waiting
}
