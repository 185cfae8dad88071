package textfile

import (
	"strings"
	"testing"

	"github.com/shoenig/test/must"
)

func TestNormalize(t *testing.T) {
	for name, raw := range map[string]string{
		"clean":           "a\né",
		"CRLF":            "a\r\né",
		"CR":              "a\ré",
		"byte-order mark": "\xef\xbb\xbfa\né",
		"UTF-16LE":        "\xff\xfea\x00\r\x00\n\x00\xe9\x00",
		"UTF-16BE":        "\xfe\xff\x00a\x00\n\x00\xe9",
	} {
		t.Run(name, func(t *testing.T) {
			text, err := Normalize("f", []byte(raw))
			must.NoError(t, err)
			must.Eq(t, "a\né", string(text))
		})
	}
}

func TestRefusals(t *testing.T) {
	_, err := Normalize("f", []byte("a\n\xe9"))
	must.ErrorContains(t, err, "f:2: the text is not UTF-8")
	_, err = Normalize("f", []byte("a\x00\n\x00"))
	must.ErrorContains(t, err, "f:1: the text is not UTF-8, or UTF-16 with a byte-order mark")
	_, err = ReadFrom("f", strings.NewReader(strings.Repeat("a", MaxSize+1)))
	must.ErrorContains(t, err, "larger than the limit")
}
