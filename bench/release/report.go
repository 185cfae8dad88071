//go:build linux

package main

import (
	"fmt"
	"io"
	"text/tabwriter"

	"github.com/berth-scheduler/berth/bench/internal/rig"
)

type key struct{ row, figure, build string }

// results has each run's value of a figure.
type results map[key][]float64

// print gives each factor so that more is better.
func (r results) print(out io.Writer, o options, rows []row) {
	fmt.Fprintf(out, "\nScale %g; load average %.1f\n\n", o.scale, rig.LoadAverage())
	w := tabwriter.NewWriter(out, 0, 0, 2, ' ', 0)
	defer w.Flush()
	fmt.Fprintln(w, "\t\tToday\tRelease\tTimes better")
	show := func(row string, f figure, now, then []float64) {
		factors := rig.Ratios(then, now)
		if f.moreIsBetter {
			factors = rig.Ratios(now, then)
		}
		fmt.Fprintf(w, "%s\t%s\t%s\t%s\t%s\n", row, f.name, rig.Range(now), rig.Range(then), rig.Range(factors))
	}
	for _, row := range rows {
		for _, f := range row.figures {
			show(row.name, f, r[key{row.name, f.name, today}], r[key{row.name, f.name, released}])
		}
		if row.name == templateRow && r[key{plainRow, rate.name, today}] != nil {
			share := func(build string) []float64 {
				return rig.Ratios(r[key{templateRow, rate.name, build}], r[key{plainRow, rate.name, build}])
			}
			show(row.name, figure{"of the plain rate", true}, share(today), share(released))
		}
	}
}
