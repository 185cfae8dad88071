package suggest

import (
	"testing"

	"github.com/shoenig/test/must"
)

func TestClosest(t *testing.T) {
	names := []string{"upper", "resources", "count", "to"}
	for typed, want := range map[string]string{
		"resource": "resources", "COUNT": "count", "cuont": "count", "uppercase": "upper", "image": "", "x": "",
	} {
		must.Eq(t, want, Closest(typed, names), must.Sprint(typed))
	}
}
