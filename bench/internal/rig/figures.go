//go:build linux

package rig

import (
	"fmt"
	"math"
	"slices"
)

// Median is NaN for no values.
func Median(values []float64) float64 { return Quantile(values, 0.5) }

// Range formats the median of some runs, with the lowest and the highest if there are several.
func Range(values []float64) string {
	if len(values) < 2 {
		return Number(Median(values))
	}
	return fmt.Sprintf("%s (%s to %s)", Number(Median(values)), Number(slices.Min(values)), Number(slices.Max(values)))
}

// Ratios divides the figures of runs that were made in turns, pair by pair.
func Ratios(above, below []float64) (ratios []float64) {
	for i := range min(len(above), len(below)) {
		ratios = append(ratios, above[i]/below[i])
	}
	return ratios
}

// Number formats a figure with three digits or more, and one that is missing as a dash.
func Number(v float64) string {
	switch {
	case math.IsNaN(v) || math.IsInf(v, 0):
		return "-"
	case math.Abs(v) >= 100:
		return fmt.Sprintf("%.0f", v)
	}
	return fmt.Sprintf("%.3g", v)
}

// Quantile interpolates between the two nearest values; it is NaN for none.
func Quantile(values []float64, q float64) float64 {
	if len(values) == 0 {
		return math.NaN()
	}
	sorted := slices.Sorted(slices.Values(values))
	whole, part := math.Modf(q * float64(len(sorted)-1))
	i := int(whole)
	return sorted[i] + part*(sorted[min(i+1, len(sorted)-1)]-sorted[i])
}
