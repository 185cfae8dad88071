package objectfile

import (
	"strings"
	"testing"
	"unicode/utf8"

	"github.com/shoenig/test/must"

	"github.com/berth-scheduler/berth/internal/api"
)

func TestFormsOfASpecification(t *testing.T) {
	want := &api.Variable{
		VariableStub: api.VariableStub{Namespace: "prod", Path: "a/b", ModifyIndex: 7},
		Items:        map[string]string{"db.pin": "007", "text": "${kept}\n"},
	}
	const head = "namespace = \"prod\"\npath = \"a/b\"\nmodify_index = 7 # comment\ncreate_time = 1\n"
	for _, text := range []string{
		head + "items {\n\"db.pin\" = \"007\"\ntext = \"${kept}\\n\"\n}",
		head + "items = {\ndb.pin = 007\ntext = <<EOF\n${kept}\nEOF\n}",
		` {"Namespace": "prod", "path": "a/b", "ModifyIndex": 7, "Lock": null, "Items": {"db.pin": "007", "text": "${kept}\n"}}`,
	} {
		got, err := Variable.Parse("spec", []byte(text))
		must.NoError(t, err)
		must.Eq(t, want, got)
	}
}

func TestMistakesNameTheLineAndNoSecret(t *testing.T) {
	for text, want := range map[string]string{
		"\nitem { a = \"hunter2\" }":                       `spec:2: unknown key "item": did you mean "items"?`,
		`password = "hunter2"`:                             "secrets go inside items",
		"items {\n a = hunter2\n}":                         "spec:2: this is not valid HCL",
		"items {\n a = [\"hunter2\"]\n}":                   "spec:2: items.a takes a single value",
		"items {\n a = \"x\"\n a = \"hunter2\"\n}":         "spec:3: items.a is already set on line 2",
		`items = "hunter2"`:                                "must be a block",
		"items {\n a = \"hunter2\"\n b =\n}":               "spec:3: a value must follow",
		"items {\n a = <<E \nhunter2\nE\n}":                "spec:2: a heredoc's opening marker",
		"// mine\n{}":                                      "spec:1: this is not valid JSON, which has no comments",
		"items = " + strings.Repeat("[", 8<<20):            "spec:1: the file is too complex",
		`items "x" {}`:                                     "items.x takes a single value",
		`modify_index = "hunter2"`:                         "whole number",
		"{\n\"Items\": {\"a\": hunter2}}":                  "spec:2: this is not valid JSON",
		"{\n\"Items\": {\"a\": [\"hunter2\"]}}":            "spec:2: Items.a takes a single value",
		"{\"Items\": {\"a\": \"x\",\n\"a\": \"hunter2\"}}": `spec:2: Items.a is already set on line 1`,
		"{\"Items\": {\"a\": \"hunter2\",\n\"b\": null}}":  `spec:2: the item "b" is null`,
		`{"password": "hunter2"}`:                          `unknown key "password"`,
		`{"Items": {"a": "hunter2"}} {"Path": "x"} `:       "not valid JSON",
	} {
		_, err := Variable.Parse("spec", []byte(text))
		must.ErrorContains(t, err, want)
		must.StrNotContains(t, err.Error(), "hunter2")
	}
}

func FuzzFormatIsReadBack(f *testing.F) {
	for _, seed := range []string{"", "${\"a\n", "$${a}\\", "\x00\r\n\U0001F600\u200b\uFFFD", "items { a = <<E\nE\n }"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		_, _ = Variable.Parse("spec", []byte(text)) // must not panic
		if !utf8.ValidString(text) {
			return
		}
		want := &api.Variable{VariableStub: api.VariableStub{Path: "a", ModifyIndex: 1}, Items: map[string]string{text: text}}
		got, err := Variable.Parse("spec", []byte(FormatVariable(want)))
		must.NoError(t, err)
		must.Eq(t, want, got)
	})
}
