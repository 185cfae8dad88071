package eni

import (
	"maps"
	"sync"
	"time"
)

// recent is a set that forgets. It is safe for concurrent use.
type recent[K comparable] struct {
	lifetime time.Duration
	mu       sync.Mutex
	added    map[K]time.Time
}

func (r *recent[K]) add(key K) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.added == nil {
		r.added = map[K]time.Time{}
	}
	r.added[key] = time.Now()
}

// since returns the members that had not been forgotten at a time, which only moves forward.
func (r *recent[K]) since(then time.Time) map[K]time.Time {
	r.mu.Lock()
	defer r.mu.Unlock()
	maps.DeleteFunc(r.added, func(_ K, added time.Time) bool { return then.Sub(added) > r.lifetime })
	return maps.Clone(r.added)
}
