package uuid

import (
	"testing"

	"github.com/shoenig/test/must"
)

func TestRoundTrip(t *testing.T) {
	id := New()
	must.True(t, Valid(id))
	raw, ok := AppendPrefix(nil, id)
	must.True(t, ok)
	must.Eq(t, id, Format([16]byte(raw)))
	must.Eq(t, Derive(id, 1), Derive(id, 1))
	must.NotEq(t, Derive(id, 1), Derive(id, 2))
}

func TestPrefixes(t *testing.T) {
	raw, ok := AppendPrefix(nil, "0a1b2c3d-4e5")
	must.True(t, ok)
	must.Eq(t, []byte{0x0a, 0x1b, 0x2c, 0x3d, 0x4e}, raw)
	must.False(t, Valid("0a1b2c3d"))
	for _, bad := range []string{"0g", "0A", "0a-1", "0a1b2c3d4", New() + "0", New()[:35] + "g", "G" + New()[1:], New()[:8] + "0" + New()[9:]} {
		_, ok := AppendPrefix(nil, bad)
		must.False(t, ok, must.Sprint(bad))
		must.False(t, Valid(bad), must.Sprint(bad))
	}
}
