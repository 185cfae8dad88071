//go:build linux

// Command release measures the headline figures on this build and on the last release, in turns,
// so that a drift in the machine's speed affects both. Run it with `make bench-release`.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"log"
	"os"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/berth-scheduler/berth/bench/internal/rig"
	"github.com/berth-scheduler/berth/internal/feature"
	"github.com/berth-scheduler/berth/internal/testenv"
)

// The names of the two builds.
const (
	today    = "today"
	released = "release"
)

type options struct {
	berth, release, rows, dir, eddsa string
	runs                             int
	scale                            float64
	timeout                          time.Duration
	keep                             bool
}

func main() {
	var o options
	flag.StringVar(&o.berth, "berth", "", "`path` of the berth binary")
	flag.StringVar(&o.release, "release", "", "`path` of the binary to compare with (default: the last release, built from the history)")
	flag.StringVar(&o.rows, "rows", "", "run the rows whose names match this regular `expression`")
	flag.IntVar(&o.runs, "runs", 1, "runs of each row; the table shows medians and ranges")
	flag.Float64Var(&o.scale, "scale", 1, "multiply every size, for a quick look")
	flag.StringVar(&o.eddsa, "eddsa", eddsaConfig, "server `configuration` that chooses EdDSA for identities")
	flag.DurationVar(&o.timeout, "timeout", 15*time.Minute, "limit for one run of a row")
	flag.BoolVar(&o.keep, "keep", false, "keep data directories and logs")
	flag.StringVar(&o.dir, "dir", os.TempDir(), "`directory` for data, on a real disk")
	rig.Main(func(ctx context.Context) error { return run(ctx, o) })
}

func run(ctx context.Context, o options) error {
	if o.berth == "" || o.scale <= 0 || o.runs < 1 {
		return errors.New("give -berth PATH, and a -scale and -runs above 0")
	}
	selected, err := selectRows(o.rows)
	if err != nil {
		return err
	}
	if o.release == "" {
		o.release, err = testenv.BuildRelease(".", feature.Released)
		if err != nil {
			return err
		}
	}
	builds, err := rig.Systems(rig.System{Name: today, Program: o.berth}, rig.System{Name: released, Program: o.release})
	if err != nil {
		return err
	}
	if err := rig.Isolate(ctx); err != nil {
		return err
	}
	results := results{}
	var failed []string
	for _, r := range selected {
		for range o.runs {
			for _, build := range builds {
				log.Printf("%s on %s", r.name, build.Name)
				switch err := r.measure(ctx, o, build, results); {
				case err == nil:
				case r.eddsa && strings.Contains(err.Error(), "unknown key"):
					log.Printf("  skipped, since this build does not know %#q: see -eddsa", o.eddsa)
				default:
					log.Printf("FAILED: %v", err)
					failed = append(failed, r.name+" on "+build.Name)
				}
				if ctx.Err() != nil {
					return errors.New("interrupted")
				}
			}
			slices.Reverse(builds) // neither always goes first
		}
	}
	results.print(os.Stdout, o, selected)
	if failed != nil {
		return fmt.Errorf("failed: %q", failed)
	}
	return nil
}

func selectRows(pattern string) (selected []row, err error) {
	wanted, err := regexp.Compile(pattern)
	if err != nil {
		return nil, err
	}
	var names []string
	for _, r := range rows {
		names = append(names, r.name)
		if wanted.MatchString(r.name) {
			selected = append(selected, r)
		}
	}
	if selected == nil {
		return nil, fmt.Errorf("%q matches none of %q", pattern, names)
	}
	return selected, nil
}

// measure runs the row once, on a new cluster, and adds its figures to the results.
func (r row) measure(ctx context.Context, o options, build rig.System, results results) error {
	ctx, cancel := context.WithTimeout(ctx, o.timeout)
	defer cancel()
	cluster := rig.Options{Servers: r.servers, Dir: o.dir, Keep: o.keep}
	if r.active {
		cluster.HeartbeatGrace = "10s"
	}
	t := &trial{scale: o.scale, wantsEdDSA: r.eddsa && build.Name == today}
	if t.wantsEdDSA {
		cluster.Config = o.eddsa
	}
	return rig.Run(ctx, build, cluster, func(ctx context.Context, c *rig.Cluster) error {
		t.Cluster = c
		values, err := r.run(ctx, t)
		if err != nil {
			return err
		}
		for i, value := range values {
			key := key{r.name, r.figures[i].name, build.Name}
			results[key] = append(results[key], value)
			log.Printf("  %s %s", rig.Number(value), key.figure)
		}
		return nil
	})
}
