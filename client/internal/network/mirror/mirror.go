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
	journal     *journal // nil if it is not saved
	unsaved     bool     // the last write to it failed
	// inForce is the last position at which tasks may start. failure is why the next is not, and advanced is
	// closed and replaced when either is set.
	inForce  directory.Position
	failure  error
	advanced chan struct{}

	needed chan struct{}
	need   sync.Once
}

// New returns an empty mirror that is not saved.
func New() *Mirror { return &Mirror{advanced: make(chan struct{}), needed: make(chan struct{})} }

// Open returns the mirror that is saved in a file. What cannot be read of that, the servers send again.
func Open(path string) *Mirror {
	m := New()
	saved := Tail{Path: path}
	defer saved.Close()
	_ = saved.Read(func(change *directory.Change) { _ = m.Apply(change) }) // Apply has no one to fail yet
	m.journal = &journal{path: path}
	if m.all != nil {
		m.Need()
	}
	return m
}

// Need has the mirror follow the servers from now on. Until then it costs the node and the servers nothing.
func (m *Mirror) Need() { m.need.Do(func() { close(m.needed) }) }

func (m *Mirror) close() {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.journal != nil {
		m.journal.close()
	}
}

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
	update := m.all.Apply(change)
	unsaved := m.save(change)
	return errors.Join(unsaved, m.deliver(update))
}

// save precedes the consumers, so that a restarted agent never takes the kernel's rules back in time.
func (m *Mirror) save(change *directory.Change) error {
	if m.journal == nil {
		return nil
	}
	err := m.journal.record(change, m.all)
	m.unsaved = err != nil
	if err != nil {
		return fmt.Errorf("save it: %w", err)
	}
	return nil
}

// CatchUp gives the whole directory to the consumers that are new or have failed.
func (m *Mirror) CatchUp() error {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.all == nil {
		return nil
	}
	var unsaved error
	if m.unsaved {
		unsaved = m.save(m.all.Whole())
	}
	return errors.Join(unsaved, m.deliver(nil))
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
	m.failure = errors.Join(failures...)
	// Where nothing is forbidden, a node that lacks virtual addresses must still run its tasks.
	if m.failure == nil || !m.all.Settings.Segmented {
		m.inForce = m.all.Position
	}
	close(m.advanced)
	m.advanced = make(chan struct{})
	return m.failure
}

// Read calls look with the directory, unless the mirror is empty. No consumer runs meanwhile.
func (m *Mirror) Read(look func(all *directory.Directory)) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.all != nil {
		look(m.all)
	}
}

// Await returns once the directory is in force up to a position.
func (m *Mirror) Await(ctx context.Context, position directory.Position) error {
	for {
		m.mu.Lock()
		inForce, failure, advanced := m.inForce, m.failure, m.advanced
		m.mu.Unlock()
		switch {
		case inForce.History == position.History && inForce.Index >= position.Index:
			return nil
		case failure != nil:
			return fmt.Errorf("the node cannot put its rules in force: %w", failure)
		}
		select {
		case <-ctx.Done():
			return errors.New("the node has not had the directory from the servers")
		case <-advanced:
		}
	}
}
