//go:build linux

package main

import (
	"context"
	"fmt"
	"hash/crc64"
	"math/rand/v2"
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
)

// repeat runs rounds for the budget. The first three get longer, so that one cold or disturbed round is rarely the median.
func (r row) repeat(b *bench) {
	most := 40
	switch {
	case r.traits&once != 0:
		most = 1
	case r.traits&few != 0:
		most = 3
	}
	for start := time.Now(); b.round < most; b.round++ {
		budget := b.options.budget
		if b.round < 3 {
			budget *= 3
		}
		if b.round > 0 && time.Since(start) > budget {
			break
		}
		r.run(b)
	}
	b.check(len(b.samples) > 0, "the row times nothing")
}

// bench is what a row works with. Its methods end the row at the first error.
type bench struct {
	*rig.Cluster
	options options
	size    int

	// What the suite has built.
	nodes []rig.Node
	jobs  []rig.Job
	names []string
	keys  map[string][]string // of each list's entries, in its order

	// The row that is under way.
	ctx     context.Context
	rand    *rand.Rand
	round   int
	token   string // of the next page
	samples []float64
	spent   time.Duration // CPU time of commands
}

// failure ends a row.
type failure struct{ error }

// random depends on the name, so that a row gets the same inputs on each system, whichever others run.
func random(seed uint64, name string) *rand.Rand {
	return rand.New(rand.NewPCG(seed, crc64.Checksum([]byte(name), crc64.MakeTable(crc64.ISO))))
}

func (b *bench) attempt(ctx context.Context, name string, work func(*bench)) (err error) {
	var cancel context.CancelFunc
	b.ctx, cancel = context.WithTimeout(ctx, b.options.timeout)
	defer cancel()
	b.rand = random(b.options.seed, name)
	b.round, b.token, b.samples = 0, "", nil
	defer func() {
		switch cause := recover().(type) {
		case nil:
		case failure:
			err = cause.error
		default:
			panic(cause)
		}
	}()
	work(b)
	return nil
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
	for !done() {
		b.check(b.ctx.Err() == nil, "gave up waiting for %s", what)
		time.Sleep(time.Millisecond)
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
