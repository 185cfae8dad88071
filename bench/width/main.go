//go:build linux

// Command width times each feature through the interfaces that users call, in a small setting and in one
// ten times as large, on Berth and on Nomad. Run it with `make bench-width`.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"math/rand/v2"
	"os"
	"regexp"
	"runtime/debug"
	"slices"
	"time"

	"github.com/berth-scheduler/berth/bench/internal/rig"
)

// suites has every row. A new feature adds its rows to the suite whose setting fits, or adds a suite.
var suites = []suite{
	clusterSuite, replicaSuite, groupSuite, systemSuite, waitingSuite, preemptionSuite, activeSuite,
	watcherSuite, storeSuite, storageSuite, serviceSuite, policySuite, taskSuite, driverSuite, dockerSuite,
}

type options struct {
	berth, nomad, rows, dir string
	seed                    uint64
	scale, quantile         float64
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
	flag.DurationVar(&o.timeout, "timeout", 30*time.Second, "limit for one row on one system; building a setting gets four times that")
	flag.BoolVar(&o.cpu, "cpu", false, "show the CPU time of agents and commands, which a busy machine disturbs less")
	flag.Float64Var(&o.quantile, "quantile", 0.5, "show this quantile of each row's rounds; on a busy machine, try 0.1")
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
	if o.berth == "" || o.scale <= 0 || o.quantile < 0 || o.quantile > 1 {
		return errors.New("give -berth PATH, a -scale above 0, and a -quantile from 0 to 1")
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
	debug.SetGCPercent(1000) // the checks make much garbage, whose collection would fall into the next round
	var lines []line
	for _, s := range selected {
		if ctx.Err() == nil {
			lines = append(lines, s.measure(ctx, o, systems)...)
		}
	}
	printTable(os.Stdout, o, lines)
	printGaps(os.Stdout, lines)
	if ctx.Err() != nil {
		return errors.New("interrupted: the table has the rows so far")
	}
	if slices.ContainsFunc(lines, line.broken) {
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
