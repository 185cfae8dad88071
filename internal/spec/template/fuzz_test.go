package template

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/shoenig/test/must"

	"github.com/berth-scheduler/berth/internal/base/sandbox"
)

func FuzzRender(f *testing.F) {
	f.Add(`{{with nomadVar "db"}}{{.user}} {{.pass.Value | parseInt}}{{end}}`, "", "")
	f.Add(`[[range $i, $s := service "api|any"]][[if eq $i 0 1]][[continue]][[else if $s.Tags]][[toYAML $s]][[end]][[end]][[file "b"]]`, "[[", "]]")
	f.Add(`{{define "x"}}{{scratch.MapSet "m" "k" .}}{{end}}{{template "x" (parseJSON "[1,{}]")}}{{block "y" 1}}{{scratch.MapValues "m" | toJSON}}{{end}}`, "", "")
	f.Add(`{{- /* a */ -}}{{range loop 1 3}}{{printf "%*d" . (divide . 6) | regexReplaceAll "(.)" "$1$1" | indent 2}}{{end}}{{(sprig_toDate "2" "3").Format "2"}}`, "", "")
	// The fuzzer would not guess the functions' names.
	for _, name := range slices.Sorted(maps.Keys(new(rendering).functions())) {
		f.Add(fmt.Sprintf(`{{$l := sprig_list 1 "a"}}{{%s "a" $l}}`, name), "", "")
	}
	f.Fuzz(func(t *testing.T, text, left, right string) {
		if strings.Contains(text, "sockaddr") {
			t.Skip("it reads this machine's interfaces")
		}
		tmpl := Template{Name: "t", Text: text, LeftDelim: left, RightDelim: right}
		refusal := tmpl.check()
		ctx, cancel := context.WithTimeout(t.Context(), 200*time.Millisecond)
		defer cancel()
		result, err := tmpl.Render(ctx, cluster)
		switch {
		case ctx.Err() != nil, errors.As(err, new(*sandbox.LimitError)):
		case refusal != nil:
			must.EqError(t, err, refusal.Error())
		case err != nil:
			// A panic that Render recovered from would not name the template.
			must.StrHasPrefix(t, "t:", strings.Replace(err.Error(), errTooLarge.Error(), "t:", 1))
		case len(result.Missing) > 0:
			must.SliceEmpty(t, result.Content)
		default:
			must.LessEq(t, MaxSize, len(result.Content))
			if !strings.Contains(text, cmp.Or(left, "{{")) {
				must.Eq(t, text, string(result.Content))
			}
		}
	})
}
