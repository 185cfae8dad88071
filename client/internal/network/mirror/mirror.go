// Package mirror keeps the node's copy of the service network's directory, and hands each change to those who act on it.
package mirror

import (
	"context"
	"errors"
	"fmt"
	"sync"

	"github.com/berth-scheduler/berth/internal/resource/directory"
)

// Consumer acts on an update, and returns once that is in force. Calls never overlap. It may keep entries, but may
// read update.All only until it returns, and must not call the mirror. After an error it is given the whole again.
type Consumer func(update *directory.Update) error

type subscriber struct {
	name    string
	consume Consumer
	// current is set while it has applied every change so far.
	current bool
}

// Mirror is a directory with subscribers. It is empty until the servers have one, which they do from feature level 2.
type Mirror struct {
	mu          sync.Mutex
	all         *directory.Directory // nil until the first change
	subscribers []*subscriber
	// inForce is the last index that every subscriber has applied. advanced is closed and replaced when it is set.
	inForce  uint64
	advanced chan struct{}
}

// New returns an empty mirror.
func New() *Mirror { return &Mirror{advanced: make(chan struct{})} }

// Subscribe adds a consumer, which gets the whole directory first and then each change. Consumers are called in the
// order of their subscription. The name appears in errors.
func (m *Mirror) Subscribe(name string, consume Consumer) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.subscribers = append(m.subscribers, &subscriber{name: name, consume: consume})
}

// Apply makes a change, and hands it to every consumer. The first must be complete.
func (m *Mirror) Apply(change *directory.Change) error {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.all == nil {
		m.all = directory.New()
	}
	return m.deliver(m.all.Apply(change))
}

// CatchUp gives the whole directory to the consumers that are new or have failed.
func (m *Mirror) CatchUp() error {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.all == nil {
		return nil
	}
	return m.deliver(nil)
}

func (m *Mirror) deliver(update *directory.Update) error {
	whole := sync.OnceValue(func() *directory.Update { return &directory.Update{Change: m.all.Whole(), All: m.all} })
	var failures []error
	for _, s := range m.subscribers {
		var err error
		if !s.current {
			err = s.consume(whole())
		} else if update != nil {
			err = s.consume(update)
		}
		s.current = err == nil
		if err != nil {
			failures = append(failures, fmt.Errorf("%s: %w", s.name, err))
		}
	}
	if len(failures) == 0 {
		m.inForce = m.all.Index
		close(m.advanced)
		m.advanced = make(chan struct{})
	}
	return errors.Join(failures...)
}

// Read calls look with the directory, unless the mirror is empty. No consumer runs meanwhile.
func (m *Mirror) Read(look func(all *directory.Directory)) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.all != nil {
		look(m.all)
	}
}

// Await returns once every consumer has applied the directory up to a Raft index.
func (m *Mirror) Await(ctx context.Context, index uint64) error {
	for {
		m.mu.Lock()
		inForce, advanced := m.inForce, m.advanced
		m.mu.Unlock()
		if inForce >= index {
			return nil
		}
		select {
		case <-ctx.Done():
			return context.Cause(ctx)
		case <-advanced:
		}
	}
}
