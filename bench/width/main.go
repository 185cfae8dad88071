//go:build linux

// Command width times each feature through the interfaces that users call, in a small setting and in one
// ten times as large, on Berth and on Nomad. Run it with `make bench-width`.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"log"
	"math/rand/v2"
	"os"
	"regexp"
	"slices"
	"time"

	"github.com/berth-scheduler/berth/bench/internal/rig"
)

// suites has every row. A new feature adds its rows to the suite whose setting fits, or adds a suite.
var suites = []suite{
	clusterSuite, replicaSuite, groupSuite, systemSuite, waitingSuite, preemptionSuite, activeSuite,
	watcherSuite, storeSuite, storageSuite, serviceSuite, taskSuite, driverSuite, dockerSuite,
}

type options struct {
	berth, nomad, rows, dir string
	seed                    uint64
	scale                   float64
	budget, timeout         time.Duration
	cpu, list, keep         bool
}

func main() {
	var o options
	flag.StringVar(&o.berth, "berth", "", "`path` of the berth binary")
	flag.StringVar(&o.nomad, "nomad", "", "`path` of the nomad binary; without it, Nomad is left out")
	flag.StringVar(&o.rows, "rows", "", "run the rows whose names match this regular `expression`")
	flag.BoolVar(&o.list, "list", false, "only print the rows' names")
	flag.Uint64Var(&o.seed, "seed", 0, "repeat the inputs of an earlier run (default: new ones)")
	flag.Float64Var(&o.scale, "scale", 1, "multiply every size")
	flag.DurationVar(&o.budget, "budget", 200*time.Millisecond, "repeat each row for about this long")
	flag.DurationVar(&o.timeout, "timeout", 3*time.Minute, "limit for one row, or for building one setting")
	flag.BoolVar(&o.cpu, "cpu", false, "show the CPU time of agents and commands, which a busy machine disturbs less")
	flag.BoolVar(&o.keep, "keep", false, "keep data directories and logs")
	flag.StringVar(&o.dir, "dir", os.TempDir(), "`directory` for data, on a real disk")
	rig.Main(func(ctx context.Context) error { return run(ctx, o) })
}

func run(ctx context.Context, o options) error {
	selected, err := selectRows(o.rows)
	if err != nil {
		return err
	}
	if o.list {
		for _, s := range selected {
			for _, r := range s.rows {
				fmt.Println(s.nameOf(r))
			}
		}
		return nil
	}
	if o.berth == "" || o.scale <= 0 {
		return errors.New("give -berth PATH, and a -scale above 0")
	}
	systems, err := rig.Systems(rig.System{Name: "berth", Program: o.berth}, rig.System{Name: rig.Nomad, Program: o.nomad})
	if err != nil {
		return err
	}
	if err := rig.Isolate(ctx); err != nil {
		return err
	}
	if err := writeKeyFile(); err != nil {
		return err
	}
	if o.seed == 0 {
		o.seed = 1 + rand.Uint64N(1_000_000)
	}
	var lines []line
	for _, s := range selected {
		lines = append(lines, s.measure(ctx, o, systems)...)
		if ctx.Err() != nil {
			return errors.New("interrupted")
		}
	}
	printTable(os.Stdout, o, lines)
	if slices.ContainsFunc(lines, line.failed) {
		return errors.New("some rows failed")
	}
	return nil
}

func selectRows(pattern string) (selected []suite, err error) {
	wanted, err := regexp.Compile(pattern)
	if err != nil {
		return nil, err
	}
	for _, s := range suites {
		s.rows = slices.DeleteFunc(slices.Clone(s.rows), func(r row) bool { return !wanted.MatchString(s.nameOf(r)) })
		if len(s.rows) > 0 {
			selected = append(selected, s)
		}
	}
	if selected == nil {
		return nil, fmt.Errorf("no row matches %q: see -list", pattern)
	}
	return selected, nil
}

// measure builds the suite's setting anew for each size and system, and runs the rows in it.
func (s suite) measure(ctx context.Context, o options, systems []rig.System) []line {
	small := max(1, int(float64(s.small)*o.scale*(0.9+0.2*random(o.seed, s.name).Float64())+0.5))
	lines := make([]line, len(s.rows))
	for i, r := range s.rows {
		lines[i] = line{name: s.nameOf(r), traits: r.traits, sizes: fmt.Sprintf("%d and %d %s", small, 10*small, s.unit)}
	}
	for step, size := range []int{small, 10 * small} {
		for column, system := range systems {
			cells := map[int]*cell{}
			for i, r := range s.rows {
				if system.Name != rig.Nomad || (s.traits|r.traits)&berthOnly == 0 {
					cells[i] = &lines[i].cells[column][step]
					cells[i].failed = true // until it is measured
				}
			}
			if len(cells) == 0 || ctx.Err() != nil {
				continue
			}
			log.Printf("%s on %s: %d %s", s.name, system.Name, size, s.unit)
			if err := s.runRows(ctx, o, system, size, cells); err != nil {
				log.Printf("FAILED %s: %v", s.name, err)
			}
		}
	}
	return lines
}

// runRows fills in the cells, which are keyed by the positions of their rows.
func (s suite) runRows(ctx context.Context, o options, system rig.System, size int, cells map[int]*cell) error {
	cluster := rig.Options{Dir: o.dir, Keep: o.keep, Config: s.config}
	if system.Name != rig.Nomad {
		cluster.Config += "\n" + s.berthConfig
	}
	return rig.Run(ctx, system, cluster, func(ctx context.Context, c *rig.Cluster) error {
		b := &bench{Cluster: c, options: o, size: size, keys: map[string][]string{}}
		if err := b.attempt(ctx, s.name, s.build); err != nil {
			return err
		}
		for i, r := range s.rows {
			if cells[i] == nil {
				continue
			}
			c.Settle(ctx, 5*time.Second)
			if err := b.attempt(ctx, s.nameOf(r), r.repeat); err != nil {
				log.Printf("FAILED %s: %v", s.nameOf(r), err)
			} else {
				*cells[i] = cell{seconds: rig.Median(b.samples)}
			}
			if ctx.Err() != nil {
				return context.Cause(ctx)
			}
		}
		if s.clear == nil {
			return nil
		}
		return b.attempt(ctx, s.name, s.clear)
	})
}
