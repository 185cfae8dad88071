// Package retry spaces out the attempts at something that keeps failing.
package retry

import (
	"cmp"
	"context"
	"hash/crc32"
	"math/rand/v2"
	"time"
)

// Backoff yields delays that double. The zero value is ready for use.
type Backoff struct {
	// First is the first delay, 50 ms by default. Limit caps the delays, at 3 s by default.
	First, Limit time.Duration
	// Key, if set, takes the jitter from Chance, so that a simulation replays.
	Key   string
	delay time.Duration
}

// Next returns the delay before the next attempt, less up to a quarter so that callers fall out of step.
func (b *Backoff) Next() time.Duration {
	b.delay = Double(b.delay, cmp.Or(b.First, 50*time.Millisecond), cmp.Or(b.Limit, 3*time.Second))
	below := rand.Int64N
	if b.Key != "" {
		below = Chance(b.Key).Int64N
	}
	return b.delay - time.Duration(below(max(int64(b.delay/4), 1)))
}

// Wait sleeps for the next delay, and reports whether ctx outlasted it.
func (b *Backoff) Wait(ctx context.Context) bool { return Sleep(ctx, b.Next()) }

// Reset starts over after a success.
func (b *Backoff) Reset() { b.delay = 0 }

// Double returns the delay that follows last, for a caller that stores its delay or wants no jitter.
func Double(last, first, limit time.Duration) time.Duration { return min(max(2*last, first), limit) }

// Jitter lengthens d by up to a quarter, so that nodes fall out of step.
func Jitter(d time.Duration) time.Duration { return d + rand.N(max(d/4, 1)) }

// Chance returns random numbers that follow from the key and the time, and not
// from the order in which goroutines run.
func Chance(key string) *rand.Rand {
	return rand.New(rand.NewPCG(uint64(crc32.ChecksumIEEE([]byte(key))), uint64(time.Now().UnixNano())))
}

// Sleep waits for d, and reports whether ctx outlasted it.
func Sleep(ctx context.Context, d time.Duration) bool { return SleepOrWake(ctx, d, nil) }

// SleepOrWake is Sleep that a signal on wake cuts short.
func SleepOrWake(ctx context.Context, d time.Duration, wake <-chan struct{}) bool {
	select {
	case <-ctx.Done():
	case <-wake:
	case <-time.After(d):
	}
	return ctx.Err() == nil
}
