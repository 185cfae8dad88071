package render

import (
	"bufio"
	"encoding/json"
	"fmt"
	"strings"
	"testing"
	"unicode/utf8"

	"github.com/shoenig/test/must"

	structs "github.com/berth-scheduler/berth/nomad-structs"
)

func FuzzEnvFile(f *testing.F) {
	f.Add("\ufeff# a\r\nexport A=b # c\nB='d'\"\\n\\u00e9\\ud83d\\ude00\"\nC=\n")
	f.Add(`A="\u0000"`)
	f.Add(`A="\ud83d\u`)
	f.Add("<é\t\U0001F600\x7f\\")
	f.Add(strings.Repeat("<", 11_000))
	envFile := &file{spec: &structs.Template{Envvars: true}}
	f.Fuzz(func(t *testing.T, text string) {
		if read, err := envFile.newContent([]byte(text), ""); err == nil {
			for name, value := range read.env {
				must.False(t, name == "" || strings.ContainsAny(name, "=\x00") || strings.ContainsRune(value, 0))
			}
		}
		// The error for a bad line promises that toJSON quotes any value.
		if utf8.ValidString(text) && !strings.ContainsRune(text, 0) {
			quoted, _ := json.Marshal(text)
			read, err := envFile.newContent(fmt.Appendf(nil, "A=%s\n", quoted), "")
			if len("A=\n")+len(quoted) > bufio.MaxScanTokenSize {
				must.ErrorContains(t, err, "shorter than 64 KiB, and line 1 is not")
				return
			}
			must.NoError(t, err)
			must.Eq(t, map[string]string{"A": text}, read.env)
		}
	})
}
