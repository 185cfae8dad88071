package httpapi

import (
	"sync"

	"github.com/berth-scheduler/berth/internal/server/state"
)

// eventCacheBytes is how much each of an eventCache's two generations holds.
const eventCacheBytes = 8 << 20

// eventCache has the latest events as JSON, so that each is encoded once for all
// streams. Only one that lags far behind the others encodes for itself.
type eventCache struct {
	mu            sync.Mutex
	streams       int
	recent, older map[*state.Event]*encodedEvent
	size          int // of recent
}

type encodedEvent struct {
	once sync.Once
	text []byte
	err  error
}

// join counts a stream until leave is called. The last to leave empties the cache.
func (c *eventCache) join() (leave func()) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.streams++
	return func() {
		c.mu.Lock()
		defer c.mu.Unlock()
		c.streams--
		if c.streams == 0 {
			c.recent, c.older, c.size = nil, nil, 0
		}
	}
}

func (c *eventCache) get(event *state.Event, encode func() ([]byte, error)) ([]byte, error) {
	entry := c.entry(event)
	entry.once.Do(func() {
		entry.text, entry.err = encode()
		c.mu.Lock()
		defer c.mu.Unlock()
		c.size += len(entry.text)
	})
	return entry.text, entry.err
}

func (c *eventCache) entry(event *state.Event) *encodedEvent {
	c.mu.Lock()
	defer c.mu.Unlock()
	if entry := c.recent[event]; entry != nil {
		return entry
	}
	if entry := c.older[event]; entry != nil {
		return entry
	}
	if c.recent == nil || c.size > eventCacheBytes {
		c.older = c.recent
		c.recent = map[*state.Event]*encodedEvent{}
		c.size = 0
	}
	entry := new(encodedEvent)
	c.recent[event] = entry
	return entry
}
