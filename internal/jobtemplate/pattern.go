package jobtemplate

import (
	"errors"
	"regexp/syntax"
	"strings"
)

var errPatternTooLarge = errors.New("the regular expression is too large: use fewer groups, or smaller counts in { }")

// takesPattern reports whether a function's first argument is a regular expression.
func takesPattern(function string) bool {
	return strings.Contains(strings.ToLower(function), "regex") && function != "sprig_regexQuoteMeta"
}

// patternWeight returns about what matching takes: each step of the compiled
// pattern may hold the bounds of every group. A bad pattern is the function's to report.
func patternWeight(pattern string) int {
	const stepWeight, groupWeight = 128, 16
	if len(pattern) > maxWeight/stepWeight {
		return maxWeight + 1
	}
	parsed, err := syntax.Parse(pattern, syntax.Perl)
	if err != nil {
		return 0
	}
	return steps(parsed) * (stepWeight + groupWeight*parsed.MaxCap())
}

func steps(pattern *syntax.Regexp) int {
	count := 1
	if pattern.Op == syntax.OpLiteral {
		count = len(pattern.Rune)
	}
	for _, part := range pattern.Sub {
		count += steps(part)
	}
	return count * max(1, pattern.Min, pattern.Max)
}
