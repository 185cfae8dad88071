package services

import (
	"maps"
	"sync"

	"github.com/berth-scheduler/berth/internal/base/notify"
)

// Outbox holds the latest message about each allocation until the servers have it.
type Outbox[T any] struct {
	posted chan<- struct{}

	mu          sync.Mutex
	latest, due map[string]*T
}

func newOutbox[T any](posted chan<- struct{}) *Outbox[T] {
	return &Outbox[T]{posted: posted, latest: map[string]*T{}, due: map[string]*T{}}
}

// Due returns up to limit messages, by allocation.
func (o *Outbox[T]) Due(limit int) map[string]*T {
	o.mu.Lock()
	defer o.mu.Unlock()
	batch := map[string]*T{}
	for id, message := range o.due {
		batch[id] = message
		if len(batch) == limit {
			break
		}
	}
	return batch
}

// Acknowledge takes out the messages of a batch, unless they have been posted again since.
func (o *Outbox[T]) Acknowledge(batch map[string]*T) {
	o.mu.Lock()
	defer o.mu.Unlock()
	maps.DeleteFunc(o.due, func(id string, message *T) bool { return batch[id] == message })
}

func (o *Outbox[T]) post(allocID string, message T) {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.latest[allocID], o.due[allocID] = &message, &message
	o.signal()
}

// retire ends the repetition of a message. If it is due, it stays so.
func (o *Outbox[T]) retire(allocID string) {
	o.mu.Lock()
	defer o.mu.Unlock()
	delete(o.latest, allocID)
}

func (o *Outbox[T]) repeat() {
	o.mu.Lock()
	defer o.mu.Unlock()
	for id, message := range o.latest {
		o.due[id] = new(*message) // a call in flight must not acknowledge it
	}
	o.signal()
}

func (o *Outbox[T]) signal() {
	notify.Send(o.posted)
}
