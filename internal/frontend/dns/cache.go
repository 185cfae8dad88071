package dns

import (
	"context"
	"errors"
	"sync"
	"time"

	structs "github.com/berth-scheduler/berth/nomad-structs"
)

const (
	freshFor = time.Second
	// stalePatience is how long a query waits for the servers while there is an older answer.
	stalePatience = 500 * time.Millisecond
	maxCached     = 4096
)

var errCacheBusy = errors.New("too many services are being looked up at once")

// Cached asks source about each service at most once a second. While source fails
// or is slow, its last answer stands: tasks run on without the servers, and must
// still find each other. source must bound its own calls.
func Cached(source Lookup) Lookup {
	return (&cache{source: source, entries: map[cacheKey]*entry{}}).lookup
}

type cacheKey struct{ namespace, name string }

type cache struct {
	source Lookup

	mu      sync.Mutex
	entries map[cacheKey]*entry
}

type entry struct {
	found     structs.KnownService
	known     bool  // source has answered at some time
	err       error // of its last call
	asked     time.Time
	refreshed chan struct{} // nil unless source is being called
}

func (c *cache) lookup(ctx context.Context, namespace, name string) (structs.KnownService, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	key := cacheKey{namespace, name}
	e := c.entries[key]
	if e == nil {
		if !c.makeRoom() {
			return structs.KnownService{}, errCacheBusy
		}
		e = &entry{}
		c.entries[key] = e
	}
	if e.refreshed == nil && time.Since(e.asked) >= freshFor {
		e.asked, e.refreshed = time.Now(), make(chan struct{})
		go c.refresh(context.WithoutCancel(ctx), key, e)
	}
	if refreshed := e.refreshed; refreshed != nil {
		var impatient <-chan time.Time
		if e.known {
			impatient = time.After(time.Until(e.asked.Add(stalePatience)))
		}
		c.mu.Unlock()
		select {
		case <-refreshed:
		case <-impatient:
		case <-ctx.Done():
		}
		c.mu.Lock()
	}
	if !e.known {
		return structs.KnownService{}, errors.Join(e.err, ctx.Err())
	}
	return e.found, nil
}

func (c *cache) refresh(ctx context.Context, key cacheKey, e *entry) {
	found, err := c.source(ctx, key.namespace, key.name)
	c.mu.Lock()
	defer c.mu.Unlock()
	e.err = err
	if err == nil {
		e.found, e.known = found, true
	}
	close(e.refreshed)
	e.refreshed = nil
}

// makeRoom drops first the names of no service, so that mistyped ones displace no others.
func (c *cache) makeRoom() bool {
	for _, spareServices := range []bool{true, false} {
		if len(c.entries) < maxCached {
			return true
		}
		for key, e := range c.entries {
			if e.refreshed == nil && (!spareServices || !e.found.Exists()) {
				delete(c.entries, key)
				if len(c.entries) <= maxCached*7/8 {
					break
				}
			}
		}
	}
	return len(c.entries) < maxCached
}
