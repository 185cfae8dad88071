// Package suggest finds the name that someone probably meant.
package suggest

import (
	"strings"

	"github.com/agext/levenshtein"
)

// Closest returns the candidate that typed is a slip for, or "" if none is near.
// Failing a slip, it accepts a candidate that starts typed or that typed starts.
func Closest(typed string, candidates []string) string {
	const longestName, shortestStem = 100, 4
	if len(typed) > longestName {
		return ""
	}
	typed = strings.ToLower(typed)
	best, least, stem := "", min(2, (len(typed)+1)/3)+1, ""
	for _, candidate := range candidates {
		lower := strings.ToLower(candidate)
		if distance := levenshtein.Distance(typed, lower, nil); distance < least {
			best = candidate
			least = distance
		}
		if stem == "" && min(len(typed), len(lower)) >= shortestStem &&
			(strings.HasPrefix(typed, lower) || strings.HasPrefix(lower, typed)) {
			stem = candidate
		}
	}
	if best == "" {
		return stem
	}
	return best
}
