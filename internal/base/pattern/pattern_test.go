package pattern

import (
	"strings"
	"testing"

	"github.com/shoenig/test/must"
)

func TestOnlyWhatMultipliesIsRefused(t *testing.T) {
	hosts, err := Compile("^(" + strings.Repeat(`web-\d{3}\.example\.org|`, 1000) + "db)$")
	must.NoError(t, err)
	must.True(t, hosts.MatchString("db"))
	for _, text := range []string{strings.Repeat("(a?)", 3000), strings.Repeat("a{1000}", 3000), strings.Repeat("a", 1<<20)} {
		_, err := Compile(text)
		must.ErrorIs(t, err, ErrTooLarge)
	}
	_, err = Compile("(")
	must.ErrorContains(t, err, "missing closing )")
}
