// Package surface keeps lists of what users rely on, which may only grow.
package surface

import (
	"flag"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/shoenig/test/must"
)

var update = flag.Bool("update-surface", false, "add new entries to the lists of routes, flags and config keys")

// Check fails for each line of the file at path that current lacks. New entries
// pass, and -update-surface adds them to the file.
func Check(t *testing.T, path string, current []string) {
	t.Helper()
	text, err := os.ReadFile(path)
	must.NoError(t, err)
	promised := strings.FieldsFunc(string(text), func(r rune) bool { return r == '\n' || r == '\r' })
	for _, entry := range without(promised, current) {
		t.Errorf("%q is gone, but %s promises it: bring it back, if only as another name for its successor", entry, path)
	}
	switch added := without(current, promised); {
	case len(added) == 0:
	case *update:
		all := slices.Compact(slices.Sorted(slices.Values(slices.Concat(promised, added))))
		must.NoError(t, os.WriteFile(path, []byte(strings.Join(all, "\n")+"\n"), 0o644))
	default:
		t.Logf("run `make surface` to add these to %s:\n%s", path, strings.Join(added, "\n"))
	}
}

func without(entries, others []string) []string {
	return slices.DeleteFunc(slices.Clone(entries), func(entry string) bool { return slices.Contains(others, entry) })
}
