package consent

import (
	"strings"
	"testing"

	"github.com/shoenig/test/must"

	structs "github.com/berth-scheduler/berth/nomad-structs"
)

func TestTemplatesNeedTheFunctionsThatTheyName(t *testing.T) {
	named := func(block structs.Template) string {
		var names []string
		for _, need := range TemplateNeeds(&structs.TaskGroup{Tasks: []*structs.Task{{Templates: []*structs.Template{&block}}}}) {
			names = append(names, need.Value)
		}
		return strings.Join(names, " ")
	}
	for text, want := range map[string]string{
		`file {{ env "A" | toUpper }} file`:                         "env toUpper",
		`{{- with $file := (nomadVar "a").file -}}{{.env}}{{end}}`:  "nomadVar",
		`{{/* file }} " */}}{{- /* env */ -}}{{sprig_trim ""}}`:     "sprig_trim",
		"{{ print \"\\\" file }}\" `env \\` '\"' (loop 0x1f) }}":    "loop",
		`{{define "x"}}{{if not .éfile}}{{file "a"}}{{end}}{{end}}`: "file",
		`{{ "unfinished\`: "",
	} {
		must.Eq(t, want, named(structs.Template{EmbeddedTmpl: text}), must.Sprint(text))
	}
	must.Eq(t, "env", named(structs.Template{EmbeddedTmpl: `{{ file }} [[env "A"]] file`, LeftDelim: "[[", RightDelim: "]]"}))
}
