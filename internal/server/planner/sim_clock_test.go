package planner

import (
	"context"
	"fmt"
	"io"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/berth-scheduler/berth/internal/base/pqueue"
)

// clock runs a history's events one at a time, in a synctest bubble.
//
// The controllers run in their own goroutines, as on a leader. An event begins
// only once all of those are blocked, and whatever they ask of the outside world
// becomes an event, so the Go scheduler has no say in what happens.
type clock struct {
	t      *testing.T
	random *rand.Rand
	start  time.Time
	trace  io.Writer // nil unless the history is written down

	events    pqueue.Queue[event]
	scheduled int
	timer     *time.Timer

	mu       sync.Mutex
	arrivals []arrival
	arrived  chan struct{}
}

type event struct {
	at     time.Time
	serial int
	run    func()
}

// arrival is a request from a goroutine. Those of one instant are ordered by name.
type arrival struct {
	name  string
	serve func()
}

func newClock(t *testing.T, seed uint64, trace io.Writer) *clock {
	return &clock{
		t: t, random: rand.New(rand.NewPCG(seed, 0)), start: time.Now(), trace: trace,
		timer: time.NewTimer(0), arrived: make(chan struct{}, 1),
		events: pqueue.New(func(a, b event) bool { return a.at.Before(b.at) || a.at.Equal(b.at) && a.serial < b.serial }, nil),
	}
}

func (c *clock) note(words ...any) {
	if c.trace != nil {
		fmt.Fprintf(c.trace, "%14.9f %s", time.Since(c.start).Seconds(), fmt.Sprintln(words...))
	}
}

func (c *clock) chance(percent int) bool { return c.random.IntN(100) < percent }

// upTo returns a random time, which is mostly far below limit. It is exact to the
// nanosecond, so that the timers of two goroutines do not fire together.
func (c *clock) upTo(limit time.Duration) time.Duration {
	return 1 + time.Duration(c.random.Int64N(int64(limit>>c.random.IntN(6))))
}

func (c *clock) after(delay time.Duration, run func()) {
	c.scheduled++
	c.events.Push(event{time.Now().Add(delay), c.scheduled, run})
}

func (c *clock) within(limit time.Duration, run func()) { c.after(c.upTo(limit), run) }

// next waits for the next event, of which there must be one, and returns it.
func (c *clock) next() (run func()) {
	for {
		synctest.Wait()
		c.admit()
		wait := time.Until(c.events.Peek().at)
		if wait <= 0 {
			return c.events.Pop().run
		}
		c.timer.Reset(wait)
		select {
		case <-c.arrived:
		case <-c.timer.C:
		}
	}
}

func (c *clock) admit() {
	c.mu.Lock()
	arrivals := c.arrivals
	c.arrivals = nil
	c.mu.Unlock()
	slices.SortFunc(arrivals, func(a, b arrival) int { return strings.Compare(a.name, b.name) })
	for i, next := range arrivals {
		if i > 0 && next.name == arrivals[i-1].name {
			c.t.Fatalf("two requests of one instant are called %q, so the history would not replay", next.name)
		}
		c.within(time.Millisecond, next.serve)
	}
}

// reply answers a request.
type reply[T any] func(T, error)

// request has an event call serve, and waits for its reply. It is how other goroutines reach the history.
func request[T any](ctx context.Context, c *clock, name string, serve func(reply[T])) (value T, err error) {
	if ctx.Err() != nil {
		return value, ctx.Err()
	}
	type answer struct {
		value T
		err   error
	}
	answered := make(chan answer, 1)
	c.mu.Lock()
	c.arrivals = append(c.arrivals, arrival{name, func() { serve(func(value T, err error) { answered <- answer{value, err} }) }})
	c.mu.Unlock()
	select {
	case c.arrived <- struct{}{}:
	default:
	}
	select {
	case got := <-answered:
		return got.value, got.err
	case <-ctx.Done():
		return value, ctx.Err()
	}
}

// lane delivers in the order of sending, each after a random delay.
type lane struct{ last time.Time }

func (l *lane) send(c *clock, limit time.Duration, deliver func()) {
	if now := time.Now(); l.last.Before(now) {
		l.last = now
	}
	l.last = l.last.Add(c.upTo(limit))
	c.after(time.Until(l.last), deliver)
}

func pick[T any](random *rand.Rand, choices ...T) T { return choices[random.IntN(len(choices))] }
