package structs

import (
	"fmt"
	"strings"
	"testing"

	"github.com/shoenig/test/must"
)

func FuzzPortRangesAreReadBack(f *testing.F) {
	for _, list := range []string{"22, 8000 - 8100,1-65535", " ", "0", "2-1", "65536", "1,,2", "1-2-3"} {
		f.Add(list)
	}
	f.Fuzz(func(t *testing.T, list string) {
		ranges, err := ParsePortRanges(list)
		if err != nil {
			must.ErrorContains(t, err, "is not a port")
			return
		}
		var items []string
		for _, r := range ranges {
			must.Between(t, 1, r.First, r.Last)
			items = append(items, fmt.Sprintf("%d-%d", r.First, r.Last))
		}
		again, err := ParsePortRanges(strings.Join(items, ","))
		must.NoError(t, err)
		must.Eq(t, ranges, again)
	})
}
