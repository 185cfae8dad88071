// Package retry spaces out the attempts at something that keeps failing.
package retry

import (
	"context"
	"math/rand/v2"
	"time"
)

const (
	first   = 50 * time.Millisecond
	longest = 3 * time.Second
)

// Backoff yields growing delays. The zero value starts from the shortest.
type Backoff struct {
	// Limit caps the delay. Zero means a few seconds.
	Limit time.Duration
	delay time.Duration
}

// Next returns the delay before the next attempt.
func (b *Backoff) Next() time.Duration {
	limit := b.Limit
	if limit == 0 {
		limit = longest
	}
	b.delay = min(max(2*b.delay, first), limit)
	return Jitter(b.delay)
}

// Wait sleeps for the next delay, and reports whether ctx outlasted it.
func (b *Backoff) Wait(ctx context.Context) bool {
	select {
	case <-time.After(b.Next()):
		return true
	case <-ctx.Done():
		return false
	}
}

// Reset starts over after a success.
func (b *Backoff) Reset() { b.delay = 0 }

// Jitter lengthens d by up to a quarter, so that nodes fall out of step.
func Jitter(d time.Duration) time.Duration { return d + rand.N(max(d/4, 1)) }
