package pattern

import (
	"regexp"
	"sync"
)

// Lazy is one of the program's own patterns, compiled when it is first used. One with a
// large count or a Unicode class would otherwise slow the start of every command.
type Lazy func() *regexp.Regexp

// NewLazy is regexp.MustCompile, put off.
func NewLazy(text string) Lazy {
	return sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(text) })
}

// MatchString reports whether the text has a match.
func (l Lazy) MatchString(text string) bool { return l().MatchString(text) }
