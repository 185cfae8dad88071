//go:build linux

package main

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"math"
	"slices"
	"text/tabwriter"

	"github.com/berth-scheduler/berth/bench/internal/rig"
)

// A row should be twice as fast as Nomad's, and cost no more in the larger setting than its answer needs.
// The limits on growth leave room for noise.
const (
	wantedFactor = 2
	flatGrowth   = 3
	linearGrowth = 15
)

// cell is the median of one row, on one system, at one size. The zero value was not measured.
type cell struct {
	seconds float64
	err     error
}

func (c cell) value() float64 { return cmp.Or(c.seconds, math.NaN()) }

func (c cell) String() string {
	switch {
	case errors.Is(c.err, errTimeout):
		return "TIMEOUT"
	case c.err != nil:
		return "FAILED"
	}
	return rig.Number(1000 * c.value())
}

// line is the result of one row.
type line struct {
	name, sizes string
	traits      traits
	cells       [2][2]cell // Berth and Nomad; small and large
}

func (l line) failed() bool {
	return slices.ContainsFunc(append(l.cells[0][:], l.cells[1][:]...), func(c cell) bool { return c.err != nil })
}

// broken is failed, but for a row that was only too slow on Nomad: that is a result.
func (l line) broken() bool {
	for step, c := range l.cells[1] {
		if errors.Is(c.err, errTimeout) {
			l.cells[1][step] = cell{}
		}
	}
	return l.failed()
}

func (l line) growth() float64 { return l.cells[0][1].value() / l.cells[0][0].value() }

// factor is how many times as fast as Nomad the row is, at the size where it does worse.
func (l line) factor() float64 {
	return min(l.cells[1][0].value()/l.cells[0][0].value(), l.cells[1][1].value()/l.cells[0][1].value())
}

func (l line) allowedGrowth() float64 {
	if l.traits&linear != 0 {
		return linearGrowth
	}
	return flatGrowth
}

// gap is how many times the row misses its goals by, and 0 if it meets them.
func (l line) gap() (gap float64) {
	for _, miss := range []float64{wantedFactor / l.factor(), l.growth() / l.allowedGrowth()} {
		if miss > 1 {
			gap = max(gap, miss)
		}
	}
	return gap
}

func (l line) marks() (marks string) {
	switch {
	case l.factor() < 1:
		marks = "SLOWER "
	case l.factor() < wantedFactor:
		marks = "close "
	}
	if l.growth() > l.allowedGrowth() {
		marks += "GROWS "
	}
	return marks
}

func printTable(out io.Writer, o options, lines []line) {
	const ranked = 10
	worst := slices.DeleteFunc(slices.Clone(lines), func(l line) bool { return l.gap() == 0 })
	slices.SortFunc(worst, func(a, b line) int { return cmp.Compare(b.gap(), a.gap()) })
	ranks := map[string]string{}
	for i, l := range worst[:min(ranked, len(worst))] {
		ranks[l.name] = fmt.Sprint("#", i+1)
	}

	kind := "elapsed"
	if o.cpu {
		kind = "of CPU time"
	}
	figures := "Medians"
	if o.quantile != 0.5 {
		figures = fmt.Sprintf("Quantile %g", o.quantile)
	}
	fmt.Fprintf(out, "\n%s in milliseconds %s; -seed %d; load average %.1f\n\n", figures, kind, o.seed, rig.LoadAverage())
	w := tabwriter.NewWriter(out, 0, 0, 2, ' ', 0)
	fmt.Fprintln(w, "\tSmall\tLarge\tGrowth\tNomad small\tNomad large\tFactor\t")
	for i, l := range lines {
		if i == 0 || l.sizes != lines[i-1].sizes {
			fmt.Fprintf(w, "== %s\t\t\t\t\t\t\t\n", l.sizes)
		}
		berth, nomad := l.cells[0], l.cells[1]
		fmt.Fprintf(w, "%s\t%s\t%s\t%s\t%s\t%s\t%s\t%s\n", l.name, berth[0], berth[1], rig.Number(l.growth()),
			nomad[0], nomad[1], rig.Number(l.factor()), l.marks()+ranks[l.name])
	}
	w.Flush()
	fmt.Fprintf(out, "\nFactor: Nomad's time over Berth's, at the worse size. SLOWER: under 1. close: under %d.\n", wantedFactor)
	fmt.Fprintf(out, "GROWS: over %d, or over %d where the answer grows too. #1 is the widest gap.\n", flatGrowth, linearGrowth)
}

// printGaps lists the rows that miss a goal, by their factors.
func printGaps(out io.Writer, lines []line) {
	lines = slices.Clone(lines)
	slices.SortStableFunc(lines, func(a, b line) int { return cmp.Compare(a.factor(), b.factor()) })
	compared := slices.DeleteFunc(slices.Clone(lines), func(l line) bool { return math.IsNaN(l.factor()) })
	fmt.Fprintf(out, "\n%d rows, %d of them beside Nomad\n", len(lines), len(compared))
	for _, list := range []struct {
		title  string
		has    func(line) bool
		figure func(line) float64
	}{
		{"Slower than Nomad", func(l line) bool { return l.factor() < 1 }, line.factor},
		{"Faster, but not twice", func(l line) bool { return l.factor() >= 1 && l.factor() < wantedFactor }, line.factor},
		{"Growing", func(l line) bool { return l.growth() > l.allowedGrowth() }, line.growth},
		{"Failed or out of time", line.failed, line.factor},
	} {
		found := slices.DeleteFunc(slices.Clone(lines), func(l line) bool { return !list.has(l) })
		fmt.Fprintf(out, "\n%s: %d\n", list.title, len(found))
		for _, l := range found {
			fmt.Fprintf(out, "  %-6s %s\n", rig.Number(list.figure(l)), l.name)
		}
	}
}
