package jobtemplate

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"
	"text/template"
	"time"

	"github.com/shoenig/test/must"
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
		refusal := tmpl.Check()
		ctx, cancel := context.WithTimeout(t.Context(), 200*time.Millisecond)
		defer cancel()
		result, err := tmpl.Render(ctx, cluster)
		switch {
		case ctx.Err() != nil:
		case refusal != nil:
			must.EqError(t, err, refusal.Error())
		case err != nil:
			// A panic that Render recovered from would not name the template.
			must.StrHasPrefix(t, "t:", strings.Replace(err.Error(), errTooLarge.Error(), "t:", 1))
		case len(result.Missing) > 0:
			must.SliceEmpty(t, result.Content)
		default:
			must.LessEq(t, MaxSize, len(result.Content))
			if tmpl.actions() == 0 {
				must.Eq(t, text, string(result.Content))
			}
		}
	})
}

func TestEqualAgreesWithTheBuiltin(t *testing.T) {
	values := []any{
		nil, 1, int64(1), uint8(1), -1, uint64(1<<64 - 1), 1.0, float32(1), 1i, "1", "", true, false, unixNanos(1),
		item{}, item{Key: "a"}, variableMeta{}, &variable{}, (*variable)(nil), []any{}, []any(nil), map[string]any{},
	}
	const text = `{{eq .A .B}} {{ne .A .B}} {{eq .A nil .absent .B}} {{.B | eq .A}}`
	run := func(functions template.FuncMap, a, b any) (string, error) {
		var out strings.Builder
		err := template.Must(template.New("").Funcs(functions).Parse(text)).Execute(&out, map[string]any{"A": a, "B": b})
		return out.String(), err
	}
	for _, a := range values {
		for _, b := range values {
			got, err := run(new(rendering).guardFunctions(), a, b)
			if want, refused := run(nil, a, b); refused == nil {
				must.NoError(t, err)
				must.Eq(t, want, got, must.Sprintf("%#v and %#v", a, b))
			} else if err == nil {
				// Nil is unequal to anything else, whatever its type.
				must.StrContains(t, fmt.Sprintf("%#v %#v", a, b), "nil")
			}
		}
	}
}
