package cli

import (
	"strings"
	"testing"

	"github.com/shoenig/test/must"
)

func TestColumnsLineUpWhateverTheCellsHold(t *testing.T) {
	var output strings.Builder
	(&Printer{Out: &output}).Table(Table{{"Name", "N"}, {"日本語", "1"}, {"e\u0301", "2"}, {"a\tb\n", "3"}, {"", "4"}})
	must.Eq(t, "Name    N\n日本語  1\ne\u0301       2\na\\tb\\n  3\n<none>  4\n", output.String())
}
