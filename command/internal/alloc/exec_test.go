package alloc

import (
	"io"
	"strings"
	"testing"
	"testing/iotest"

	"github.com/shoenig/test/must"
)

func TestEscapeCountsOnlyAtTheStartOfALine(t *testing.T) {
	for _, c := range []struct {
		typed, sent string
		leaves      bool
	}{
		{"ls ~.\r", "ls ~.\r", false},
		{"~/bin\r", "~/bin\r", false},
		{"~~.\r", "~.\r", false},
		{"~.ls", "", true},
		{"ls\r~\r~.more", "ls\r~\r", true},
	} {
		for _, keyboard := range []io.Reader{strings.NewReader(c.typed), iotest.OneByteReader(strings.NewReader(c.typed))} {
			left := false
			sent, err := io.ReadAll(&escapeReader{r: keyboard, escape: '~', leave: func() { left = true }})
			must.NoError(t, err)
			must.Eq(t, c.sent, string(sent))
			must.Eq(t, c.leaves, left)
		}
	}
}
