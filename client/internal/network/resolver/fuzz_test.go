package resolver

import (
	"slices"
	"testing"

	"github.com/shoenig/test/must"
)

func FuzzResolverIsReadBack(f *testing.F) {
	f.Add("# a\nnameserver 10.0.0.1\r\nnameserver fe80::1%eth0 b\nnameserver x\ndomain a\nsearch b c\noptions ndots:2\noptions\trotate\nsearch")
	f.Fuzz(func(t *testing.T, text string) {
		read := Parse([]byte(text))
		again := Parse([]byte(read.String()))
		must.True(t, slices.Equal(read.Servers, again.Servers))
		must.Eq(t, read.Searches, again.Searches)
		must.Eq(t, read.Options, again.Options)
	})
}
