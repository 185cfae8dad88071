package logfile

import (
	"os"
	"strings"
	"testing"

	"github.com/shoenig/test/must"
	"pgregory.net/rapid"
)

// However output is chopped, and wherever a new Writer takes over, all of it is in the files
// at once, and only a line that is longer than a file is cut.
func TestFilesEndBetweenLines(t *testing.T) {
	const maxBytes = 160
	root, err := os.OpenRoot(t.TempDir())
	must.NoError(t, err)
	defer root.Close()
	series := Series{Root: root, Task: "t", Stream: "stdout"}
	rapid.Check(t, func(t *rapid.T) {
		must.NoError(t, root.RemoveAll(Dir))
		must.NoError(t, root.MkdirAll(Dir, 0o755))
		longest := rapid.SampledFrom([]int{maxBytes / 16, maxBytes, 3 * maxBytes}).Draw(t, "longest")
		var output string
		for _, length := range rapid.SliceOfN(rapid.IntRange(1, longest), 1+400/longest, 1+1500/longest).Draw(t, "lines") {
			output += strings.Repeat("x", length-1) + "\n"
		}
		w, err := NewWriter(series, 1000, maxBytes)
		must.NoError(t, err)
		var files []string
		for done := 0; done < len(output); {
			chunk := output[done:min(done+rapid.IntRange(1, 400).Draw(t, "chunk"), len(output))]
			n, err := w.Write([]byte(chunk))
			must.NoError(t, err)
			must.Eq(t, len(chunk), n)
			done += n
			files = readAll(t, series)
			must.Eq(t, output[:done], strings.Join(files, ""))
			if rapid.Bool().Draw(t, "reopen") {
				must.NoError(t, w.Close())
				w, err = NewWriter(series, 1000, maxBytes)
				must.NoError(t, err)
			}
		}
		must.NoError(t, w.Close())
		for _, file := range files {
			must.Less(t, 2*maxBytes, len(file))
			if longest <= maxBytes/16 {
				must.LessEq(t, maxBytes, len(file))
			}
			unfinished := len(file) - 1 - strings.LastIndexByte(file, '\n')
			must.True(t, unfinished == 0 || unfinished == maxBytes && longest > maxBytes, must.Sprint(file))
		}
	})
}

func readAll(t must.T, series Series) (files []string) {
	indexes, err := series.Indexes()
	must.NoError(t, err)
	for _, index := range indexes {
		content, err := series.Root.ReadFile(series.Path(index))
		must.NoError(t, err)
		files = append(files, string(content))
	}
	return files
}
