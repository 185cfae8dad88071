package docker

import (
	"slices"
	"testing"

	"github.com/shoenig/test/must"
)

func FuzzResolverIsReadBack(f *testing.F) {
	f.Add("# a\nnameserver 10.0.0.1\r\nnameserver fe80::1%eth0 b\nnameserver x\ndomain a\nsearch b c\noptions ndots:2\noptions\trotate\nsearch")
	f.Fuzz(func(t *testing.T, text string) {
		read := parseResolver([]byte(text))
		again := parseResolver([]byte(read.String()))
		must.True(t, slices.Equal(read.servers, again.servers))
		must.Eq(t, read.searches, again.searches)
		must.Eq(t, read.options, again.options)
	})
}
