//go:build linux

package main

import (
	"context"
	"fmt"
	"log"
	"slices"
	"sync"
	"time"

	"github.com/berth-scheduler/berth/bench/internal/rig"
)

// setting is a suite at one size, whose results go into a column of lines for each system.
type setting struct {
	suite
	options options
	systems []rig.System
	lines   []line
	step    int // 0 for the smaller size
	size    int
}

// measure builds the suite's setting anew for each size and system, and runs the rows in it.
func (s suite) measure(ctx context.Context, o options, systems []rig.System) []line {
	small := max(1, int(float64(s.small)*o.scale*(0.9+0.2*random(o.seed, s.name).Float64())+0.5))
	lines := make([]line, len(s.rows))
	for i, r := range s.rows {
		lines[i] = line{name: s.nameOf(r), traits: r.traits, sizes: fmt.Sprintf("%d and %d %s", small, 10*small, s.unit)}
	}
	systems = slices.DeleteFunc(slices.Clone(systems), func(system rig.System) bool {
		return !slices.ContainsFunc(s.rows, func(r row) bool { return s.runsOn(system, r) })
	})
	atOnce := len(systems)
	if s.traits&alone != 0 {
		atOnce = 1
	}
	for step, size := range []int{small, 10 * small} {
		start := time.Now()
		for together := range slices.Chunk(systems, atOnce) {
			setting{suite: s, options: o, systems: together, lines: lines, step: step, size: size}.run(ctx, nil)
		}
		log.Printf("%s with %d %s took %.0f s", s.name, size, s.unit, time.Since(start).Seconds())
	}
	return lines
}

func (s suite) runsOn(system rig.System, r row) bool {
	return system.Name != rig.Nomad || (s.traits|r.traits)&berthOnly == 0
}

// column is also the system's host.
func column(system rig.System) int {
	if system.Name == rig.Nomad {
		return 1
	}
	return 0
}

// run starts the systems one inside the other, and runs the rows once all are up.
func (s setting) run(ctx context.Context, started []*bench) {
	if ctx.Err() != nil {
		return
	}
	if len(s.systems) == 0 {
		s.runRows(ctx, started)
		return
	}
	system := s.systems[0]
	s.systems = s.systems[1:]
	cluster := rig.Options{Host: rig.Host(column(system)), Dir: s.options.dir, Keep: s.options.keep, Config: s.config}
	if system.Name != rig.Nomad {
		cluster.Config += "\n" + s.berthConfig
	}
	isUp := false
	err := rig.Run(ctx, system, cluster, func(alive context.Context, c *rig.Cluster) error {
		isUp = true
		b := &bench{Cluster: c, alive: alive, options: s.options, size: s.size, keys: map[string][]string{}}
		s.run(ctx, append(started, b))
		return b.broken
	})
	if err == nil || ctx.Err() != nil {
		return
	}
	log.Printf("FAILED %s on %s: %v", s.name, system.Name, err)
	for i, r := range s.rows {
		if c := s.cell(i, system); s.runsOn(system, r) && *c == (cell{}) {
			c.err = err
		}
	}
	if !isUp {
		s.run(ctx, started)
	}
}

func (s setting) cell(row int, system rig.System) *cell {
	return &s.lines[row].cells[column(system)][s.step]
}

func (s setting) runRows(ctx context.Context, benches []*bench) {
	s.onAll(benches, s.build)
	for i, r := range s.rows {
		taking := slices.DeleteFunc(slices.Clone(benches), func(b *bench) bool { return b.broken != nil || !s.runsOn(b.System, r) })
		var settling sync.WaitGroup
		for _, b := range taking {
			settling.Go(func() { b.Settle(ctx, 2*time.Second) })
		}
		settling.Wait()
		start := time.Now()
		r.compare(s.nameOf(r), taking)
		if ctx.Err() != nil {
			return
		}
		if took := time.Since(start); took > 5*time.Second {
			log.Printf("%s took %.0f s", s.nameOf(r), took.Seconds())
		}
		for _, b := range taking {
			*s.cell(i, b.System) = cell{seconds: rig.Quantile(b.samples, s.options.quantile)}
			if b.err != nil {
				log.Printf("FAILED %s on %s, in round %d: %v", s.nameOf(r), b.System.Name, b.round+1, b.err)
				*s.cell(i, b.System) = cell{err: b.err}
			}
			b.broken = context.Cause(b.alive)
		}
	}
	if s.clear != nil {
		s.onAll(benches, s.clear)
	}
}

// onAll does untimed work on every system at once.
func (s setting) onAll(benches []*bench, work func(*bench)) {
	var working sync.WaitGroup
	for _, b := range benches {
		if b.broken == nil {
			working.Go(func() { b.broken = b.attempt(s.name, 4*s.options.timeout, work) })
		}
	}
	working.Wait()
}

// A row has up to this many turns on each system.
const turns = 7

// compare has the systems take turns at a row, so that whatever else the machine does falls on all alike.
func (r row) compare(name string, benches []*bench) {
	for _, b := range benches {
		b.begin(name, b.options.timeout)
		defer b.end(nil)
	}
	for slices.ContainsFunc(benches, r.goesOn) {
		for _, b := range benches {
			if !r.goesOn(b) {
				continue
			}
			b.try(r.turn)
			if b.turns == 1 {
				b.leftAfterFirst = b.left
			}
			if len(benches) > 1 {
				b.Settle(b.ctx, 100*time.Millisecond) // what it has set off is not the other's cost
			}
		}
	}
}

// goesOn lets a slow row have three turns, so that one cold or disturbed round is rarely the median. The first
// does not count against the budget of the rest, since it may have waited for something that then lasts.
func (r row) goesOn(b *bench) bool {
	const leastTurns, slowBudgets = 3, 8
	switch {
	case b.err != nil, b.turns == turns, b.turns == 1 && r.traits&once != 0, b.turns == leastTurns && r.traits&few != 0:
		return false
	case b.turns < leastTurns:
		return b.options.timeout-b.left <= slowBudgets*b.options.budget
	}
	return b.leftAfterFirst-b.left <= b.options.budget
}

// turn gives quick rows many rounds, since they differ by microseconds, and others few, since writes leave something behind.
func (r row) turn(b *bench) {
	const enoughRounds, enoughTime = 6, 8 * time.Millisecond
	b.turns++
	start := time.Now()
	for rounds := 1; ; rounds++ {
		r.run(b)
		b.round++
		b.check(len(b.samples) > 0, "the row times nothing")
		took := time.Since(start)
		if r.traits&(few|once) != 0 || took > b.options.budget/turns || rounds >= enoughRounds && took > enoughTime {
			return
		}
	}
}
