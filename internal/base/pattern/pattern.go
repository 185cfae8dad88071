// Package pattern compiles the regular expressions that users give. A few
// kilobytes of groups or counts can otherwise take gigabytes to match.
package pattern

import (
	"errors"
	"regexp"
	"regexp/syntax"
)

// About how many bytes a match takes: each step of the compiled pattern may hold the bounds of every group.
const (
	stepWeight  = 128
	groupWeight = 16
	maxWeight   = 16 << 20
)

// ErrTooLarge is why a pattern is refused although it is sound.
var ErrTooLarge = errors.New("the regular expression is too large: use fewer groups, or smaller counts in { }")

// Compile is regexp.Compile, unless the pattern is TooLarge.
func Compile(text string) (*regexp.Regexp, error) {
	if TooLarge(text) {
		return nil, ErrTooLarge
	}
	return regexp.Compile(text)
}

// TooLarge passes a short pattern that does not parse, which is for its compiler to report.
func TooLarge(text string) bool {
	if len(text) > maxWeight/stepWeight {
		return true
	}
	parsed, err := syntax.Parse(text, syntax.Perl)
	return err == nil && steps(parsed)*(stepWeight+groupWeight*parsed.MaxCap()) > maxWeight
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
