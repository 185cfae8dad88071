package e2e

import (
	"context"
	"fmt"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/hashicorp/nomad/api"
	"github.com/shoenig/test/must"
)

const (
	watchedPool = "watched"
	// idleQueries wait through each agent for a change that comes only at the end.
	idleQueries = 100
)

// versions is what writers and watchers know of one object that keeps changing.
type versions struct {
	mu           sync.Mutex
	values       map[uint64]string // by index
	acknowledged []uint64          // in order
	steps        [][2]uint64       // the indexes of events that followed each other in one stream
	faults       []string
}

func (v *versions) fault(format string, args ...any) {
	v.mu.Lock()
	defer v.mu.Unlock()
	v.faults = append(v.faults, fmt.Sprintf(format, args...))
}

func (v *versions) saw(who string, index uint64, value string) {
	v.mu.Lock()
	known, isKnown := v.values[index]
	v.values[index] = value
	v.mu.Unlock()
	if isKnown && known != value {
		v.fault("%s saw %q at index %d, and another %q", who, value, index, known)
	}
}

func (v *versions) wrote(index uint64, value string) {
	v.saw("the writer", index, value)
	v.mu.Lock()
	defer v.mu.Unlock()
	v.acknowledged = append(v.acknowledged, index)
}

func (v *versions) latest() uint64 {
	v.mu.Lock()
	defer v.mu.Unlock()
	if len(v.acknowledged) == 0 {
		return 0
	}
	return v.acknowledged[len(v.acknowledged)-1]
}

// read notes an answer that had to be at least as new as an index.
func (v *versions) read(who string, atLeast, index uint64, value string) {
	v.saw(who, index, value)
	if index < atLeast {
		v.fault("%s went back from index %d to %d", who, atLeast, index)
	}
}

// streamed notes an event. The first of a stream may stand for several changes.
func (v *versions) streamed(who string, previous, index uint64, value string, isFirst bool) {
	v.read(who, previous+1, index, value)
	if !isFirst {
		v.mu.Lock()
		defer v.mu.Unlock()
		v.steps = append(v.steps, [2]uint64{previous, index})
	}
}

// anomalies is for when all have stopped.
func (v *versions) anomalies() []string {
	for _, step := range v.steps {
		for _, index := range v.acknowledged {
			if step[0] < index && index < step[1] {
				v.fault("a stream went from index %d to %d, without %d", step[0], step[1], index)
			}
		}
	}
	return v.faults
}

// watchers follow a node pool through every agent, with blocking queries and event streams.
type watchers struct {
	*chaos
	ctx      context.Context
	versions versions
	writes   int
	reached  map[string]*atomic.Uint64 // the last index of each watcher, by its name
	asleep   atomic.Int32              // idle queries that have yet to see their change
}

// startWatchers returns what ends them, once the faults have ended, and checks what they saw.
func (c *chaos) startWatchers() (finish func()) {
	ctx, cancel := context.WithCancel(c.t.Context())
	w := &watchers{chaos: c, ctx: ctx, reached: map[string]*atomic.Uint64{}}
	w.versions.values = map[uint64]string{}
	eventually(c.t, func() error { return w.write(c.leader()) })

	var loops []func()
	for _, through := range c.agents() {
		loops = append(loops, w.query(through), w.stream(through))
		for range idleQueries {
			loops = append(loops, w.idleQuery(through))
		}
	}
	random := c.random(2)
	stopWatching := repeat(c.t, loops...)
	stopWriting := repeat(c.t, func() {
		_ = w.write(pick(random, c.agents())) // any write may fail
		w.rest(100 * time.Millisecond)
	})
	return func() {
		stopWriting()
		w.awaitLastChanges()
		cancel()
		stopWatching()
		c.note("the watchers saw %d versions, and %d events in sequence", len(w.versions.values), len(w.versions.steps))
		must.SliceEmpty(c.t, w.versions.anomalies())
		must.SliceNotEmpty(c.t, w.versions.steps)
	}
}

func (w *watchers) rest(duration time.Duration) {
	select {
	case <-w.ctx.Done():
	case <-time.After(duration):
	}
}

// write changes the pool, and expects a stale read through the same agent to show that.
func (w *watchers) write(through *agent) error {
	ctx, cancel := context.WithTimeout(w.ctx, callPatience)
	defer cancel()
	w.writes++
	pool := &api.NodePool{Name: watchedPool, Description: fmt.Sprint(w.writes)}
	written, err := through.api.NodePools().Register(pool, new(api.WriteOptions).WithContext(ctx))
	if err != nil {
		return err
	}
	w.versions.wrote(written.LastIndex, pool.Description)
	pool, meta, err := through.api.NodePools().Info(watchedPool, (&api.QueryOptions{AllowStale: true}).WithContext(ctx))
	if err == nil && meta.KnownLeader {
		w.versions.read("a stale read through "+through.address, written.LastIndex, pool.ModifyIndex, pool.Description)
	}
	return nil
}

func (w *watchers) enlist(kind string, through *agent) (name string, reached *atomic.Uint64) {
	name = fmt.Sprint(kind, " through ", through.address)
	w.reached[name] = new(atomic.Uint64)
	return name, w.reached[name]
}

func (w *watchers) query(through *agent) (step func()) {
	name, reached := w.enlist("a query", through)
	return func() {
		atLeast := max(reached.Load(), w.versions.latest())
		options := &api.QueryOptions{WaitIndex: reached.Load()}
		pool, _, err := through.api.NodePools().Info(watchedPool, options.WithContext(w.ctx))
		if err != nil {
			w.rest(200 * time.Millisecond)
			return
		}
		w.versions.read(name, atLeast, pool.ModifyIndex, pool.Description)
		reached.Store(pool.ModifyIndex)
	}
}

func (w *watchers) stream(through *agent) (step func()) {
	name, reached := w.enlist("a stream", through)
	return func() {
		defer w.rest(200 * time.Millisecond)
		ctx, cancel := context.WithCancel(w.ctx)
		defer cancel()
		topics := map[api.Topic][]string{api.TopicNodePool: {watchedPool}}
		frames, err := through.api.EventStream().Stream(ctx, topics, reached.Load()+1, nil)
		if err != nil {
			return
		}
		isFirst := true
		for frame := range frames {
			if frame.Err != nil {
				return
			}
			for _, event := range frame.Events {
				pool, err := event.NodePool()
				if err != nil || pool.ModifyIndex != frame.Index {
					w.versions.fault("%s got %+v at index %d: %v", name, event, frame.Index, err)
					return
				}
				w.versions.streamed(name, reached.Swap(frame.Index), frame.Index, pool.Description, isFirst)
				isFirst = false
			}
		}
	}
}

func (w *watchers) idleQuery(through *agent) (step func()) {
	w.asleep.Add(1)
	var index uint64
	return func() {
		options := &api.QueryOptions{WaitIndex: index}
		namespaces, meta, err := through.api.Namespaces().List(options.WithContext(w.ctx))
		switch {
		case err != nil:
			w.rest(2 * time.Second)
		case len(namespaces) > 1:
			w.asleep.Add(-1)
			<-w.ctx.Done()
		default:
			index = meta.LastIndex
		}
	}
}

// awaitLastChanges fails if a watcher sleeps through a change, since each waits longer than this does.
func (w *watchers) awaitLastChanges() {
	eventually(w.t, func() error { return w.write(w.leader()) })
	eventually(w.t, func() error {
		_, err := w.leader().api.Namespaces().Register(&api.Namespace{Name: "last"}, nil)
		return err
	})
	eventually(w.t, func() error {
		for name, reached := range w.reached {
			if reached.Load() < w.versions.latest() {
				return fmt.Errorf("%s is at index %d of %d", name, reached.Load(), w.versions.latest())
			}
		}
		if asleep := w.asleep.Load(); asleep > 0 {
			return fmt.Errorf("%d idle queries have missed their change", asleep)
		}
		return nil
	})
}

func TestChaosWatchersRejectAnomalies(t *testing.T) {
	for want, observe := range map[string]func(*versions){
		`saw "x" at index 5`:          func(v *versions) { v.read("a query", 5, 5, "x") },
		"went back from index 7 to 5": func(v *versions) { v.read("a query", 7, 5, "5") },
		"went back from index 8 to 7": func(v *versions) { v.streamed("a stream", 7, 7, "7", true) },
		"5 to 9, without 7":           func(v *versions) { v.streamed("a stream", 5, 9, "9", false) },
	} {
		v := &versions{values: map[uint64]string{}}
		for _, index := range []uint64{5, 7, 9} {
			v.wrote(index, fmt.Sprint(index))
		}
		v.streamed("a stream", 5, 9, "9", true)
		v.streamed("a stream", 7, 9, "9", false)
		must.SliceEmpty(t, v.anomalies())
		observe(v)
		anomalies := v.anomalies()
		must.Len(t, 1, anomalies)
		must.StrContains(t, anomalies[0], want)
	}
}
