package textfile

import (
	"encoding/binary"
	"fmt"
	"strings"
	"testing"
	"unicode/utf16"
	"unicode/utf8"

	"github.com/shoenig/test/must"
)

func FuzzEncodingsAgree(f *testing.F) {
	for _, text := range []string{"a\r\né\U0001F600", "a\rb", "", "```hcl", "a\n\xe9", "\xff\xfea\x00\x00\xd8b"} {
		f.Add(text)
	}
	f.Fuzz(func(t *testing.T, text string) {
		want, wantErr := Normalize("f", []byte(text))
		if wantErr != nil {
			must.StrHasPrefix(t, "f:", wantErr.Error())
		}
		must.True(t, utf8.Valid(want))
		// These have an encoding of their own.
		if !utf8.ValidString(text) || strings.HasPrefix(text, "\ufeff") {
			return
		}
		var little, big []byte
		for _, unit := range utf16.Encode([]rune("\ufeff" + text)) {
			little = binary.LittleEndian.AppendUint16(little, unit)
			big = binary.BigEndian.AppendUint16(big, unit)
		}
		for _, raw := range [][]byte{[]byte("\ufeff" + text), little, big} {
			got, err := Normalize("f", raw)
			must.Eq(t, fmt.Sprint(wantErr), fmt.Sprint(err))
			must.Eq(t, string(want), string(got))
		}
	})
}
