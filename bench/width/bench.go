//go:build linux

package main

import (
	"context"
	"errors"
	"fmt"
	"hash/crc64"
	"math/rand/v2"
	"syscall"
	"time"

	"github.com/berth-scheduler/berth/bench/internal/rig"
)

// suite is a setting that has a size, and the rows that run in it.
type suite struct {
	name   string
	small  int    // the smaller size, which the seed moves by up to a tenth
	unit   string // what the size counts
	traits traits

	config, berthConfig string // for the server
	build, clear        func(*bench)
	rows                []row // those that change the setting come after those that count on it
}

func (s suite) nameOf(r row) string { return s.name + "/" + r.name }

// row is one thing that a user does. Its name starts with the interface that they call.
type row struct {
	name   string
	traits traits
	run    func(*bench) // times the thing, and checks the answer
}

type traits uint8

const (
	linear    traits = 1 << iota // the answer or the work that is asked for grows with the size
	berthOnly                    // Nomad has nothing like it
	few                          // each round leaves much behind, so there are at most three
	once                         // a second round would not do the same
	alone                        // the suite changes the network, so two systems cannot run at once
)

// patience is how long a row waits for the agents to fall idle.
const patience = 10 * time.Second

// bench is what a row works with. Its methods end the row at the first error.
type bench struct {
	*rig.Cluster
	alive   context.Context // ends when an agent does
	broken  error           // why no more rows can run
	options options
	size    int

	// What the suite has built.
	nodes []rig.Node
	jobs  []rig.Job
	names []string
	keys  map[string][]string // of each list's entries, in its order

	// The row that is under way.
	ctx                  context.Context
	end                  context.CancelCauseFunc
	left, leftAfterFirst time.Duration // of its limit, now and after its first turn
	err                  error
	rand                 *rand.Rand
	turns                int
	round                int
	token                string // of the next page
	samples              []float64
	spent                time.Duration // CPU time of commands
}

// failure ends a row.
type failure struct{ error }

// random depends on the name, so that a row gets the same inputs on each system, whichever others run.
func random(seed uint64, name string) *rand.Rand {
	return rand.New(rand.NewPCG(seed, crc64.Checksum([]byte(name), crc64.MakeTable(crc64.ISO))))
}

var errTimeout = errors.New("out of time")

// begin starts a row, or the building or clearing of the setting. It lasts until b.end.
func (b *bench) begin(name string, limit time.Duration) {
	b.ctx, b.end = context.WithCancelCause(b.alive)
	b.rand = random(b.options.seed, name)
	b.left, b.err = limit, nil
	b.turns, b.round, b.token, b.samples = 0, 0, "", nil
}

// try does a part of what was begun, and sets b.err if that fails. Only these parts count against the limit.
func (b *bench) try(work func(*bench)) {
	start, end := time.Now(), b.end
	timer := time.AfterFunc(b.left, func() { end(errTimeout) })
	defer func() {
		timer.Stop()
		b.left -= time.Since(start)
		switch cause := recover().(type) {
		case nil:
		case failure:
			b.err = cause.error
			if ended := context.Cause(b.ctx); ended != nil && !errors.Is(b.err, ended) {
				b.err = fmt.Errorf("%w: %w", b.err, ended)
			}
		default:
			panic(cause)
		}
	}()
	work(b)
}

// attempt does all of some work.
func (b *bench) attempt(name string, limit time.Duration, work func(*bench)) error {
	b.begin(name, limit)
	defer b.end(nil)
	b.try(work)
	return b.err
}

func (b *bench) must(err error) {
	if err != nil {
		panic(failure{err})
	}
}

func (b *bench) check(holds bool, format string, args ...any) {
	if !holds {
		b.must(fmt.Errorf(format, args...))
	}
}

func same[T comparable](b *bench, what string, got, want T) {
	b.check(got == want, "%s: got %.200s, want %.200s", what, fmt.Sprint(got), fmt.Sprint(want))
}

// time takes one sample.
func (b *bench) time(work func()) {
	start, before := time.Now(), b.CPU()+b.spent
	work()
	took := time.Since(start)
	if b.options.cpu {
		took = b.CPU() + b.spent - before
	}
	b.samples = append(b.samples, took.Seconds())
}

// until polls what no blocking query can wait for.
func (b *bench) until(what string, done func() bool) {
	for start := time.Now(); !done(); {
		b.check(b.ctx.Err() == nil, "gave up waiting for %s", what)
		pause := syscall.NsecToTimespec(int64(min(time.Since(start)/20, 10*time.Millisecond)))
		_ = syscall.Nanosleep(&pause, nil) // time.Sleep takes a millisecond at least; an early end does no harm
	}
}

// each does some work for each of count things, several at once.
func (b *bench) each(count int, work func(context.Context, int) error) {
	b.must(rig.Each(b.ctx, count, 4*rig.Connections, work))
}

// name makes one up that is no other's prefix.
func (b *bench) name() string {
	letters := make([]byte, 8+b.rand.IntN(12))
	for i := range letters {
		letters[i] = 'a' + byte(b.rand.IntN(26))
	}
	return string(letters)
}

func (b *bench) makeNames(count int) []string {
	names := make([]string, count)
	for i := range names {
		names[i] = b.name()
	}
	return names
}

func pick[T any](b *bench, from []T) T { return from[b.rand.IntN(len(from))] }

// newJob makes up a job so small that dozens fit on any node.
func (b *bench) newJob(count int) rig.Job {
	return rig.Job{ID: b.name(), Count: count, CPU: 5 + b.rand.IntN(10), MemoryMB: 16 + b.rand.IntN(16), Version: b.name()}
}

func (b *bench) addNodes(count int) {
	b.nodes = rig.Nodes(count, b.options.seed)
	b.must(b.AddPassive(b.ctx, b.nodes))
}

// submit returns once every allocation of the jobs is at a stage.
func (b *bench) submit(stage rig.Stage, jobs ...rig.Job) {
	_, err := b.Submit(b.ctx, stage, jobs...)
	b.must(err)
}

// keep submits jobs that belong to the setting.
func (b *bench) keep(stage rig.Stage, jobs ...rig.Job) {
	b.jobs = append(b.jobs, jobs...)
	b.submit(stage, jobs...)
}

// behind takes the longest wait of the small jobs that are sent during some heavy work. That is a wait even with -cpu.
func (b *bench) behind(heavy func(context.Context) error) {
	waits, err := b.Behind(b.ctx, b.name(), heavy)
	b.must(err)
	b.samples = append(b.samples, rig.Quantile(waits, 1))
}
