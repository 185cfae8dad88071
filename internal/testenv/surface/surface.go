// Package surface keeps lists of the routes, flags and config keys that the manual shows. They may only grow.
package surface

import (
	"flag"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/shoenig/test/must"
)

var update = flag.Bool("update-surface", false, "add what the manual now shows to the lists of routes, flags and config keys")

// Check fails for each line of the file at path that current lacks. New entries
// pass, and -update-surface adds those to the file that the manual shows.
func Check(t *testing.T, path string, current []string) {
	t.Helper()
	text, err := os.ReadFile(path)
	must.NoError(t, err)
	promised := strings.FieldsFunc(string(text), func(r rune) bool { return r == '\n' || r == '\r' })
	for _, entry := range without(promised, current) {
		t.Errorf("%q is gone, but %s promises it: bring it back, if only as another name for its successor", entry, path)
	}
	switch added := shownInManual(t, without(current, promised)); {
	case len(added) == 0:
	case *update:
		all := slices.Compact(slices.Sorted(slices.Values(slices.Concat(promised, added))))
		must.NoError(t, os.WriteFile(path, []byte(strings.Join(all, "\n")+"\n"), 0o644))
	default:
		t.Logf("run `make surface` to add these to %s:\n%s", path, strings.Join(added, "\n"))
	}
}

var (
	word = regexp.MustCompile(`[\w-]+`)
	// notation matches the parts of an entry that the manual writes in its own way, or leaves out.
	notation = regexp.MustCompile(`\{id.*?\}|/v1/|\b(VALUE|NAME)\b`)
)

// shownInManual returns the entries of which the manual has every word.
func shownInManual(t *testing.T, entries []string) []string {
	root, err := exec.Command("go", "list", "-m", "-f", "{{.Dir}}").Output()
	must.NoError(t, err)
	pages, err := filepath.Glob(filepath.Join(strings.TrimSpace(string(root)), "docs", "*.md"))
	must.NoError(t, err)
	must.SliceNotEmpty(t, pages)
	var manual []string
	for _, page := range pages {
		text, err := os.ReadFile(page)
		must.NoError(t, err)
		manual = append(manual, word.FindAllString(string(text), -1)...)
	}
	return slices.DeleteFunc(entries, func(entry string) bool {
		return len(without(word.FindAllString(notation.ReplaceAllString(entry, " "), -1), manual)) > 0
	})
}

func without(entries, others []string) []string {
	return slices.DeleteFunc(slices.Clone(entries), func(entry string) bool { return slices.Contains(others, entry) })
}
