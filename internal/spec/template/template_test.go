package template

import (
	"context"
	"errors"
	"io/fs"
	"testing"
	"time"

	"github.com/shoenig/test/must"
)

// world answers by "env NAME", "file PATH" and "PATH[@NAMESPACE][?PARAMS]".
type world map[string]string

func (w world) Env(name string) (string, bool) {
	value, set := w["env "+name]
	return value, set
}

func (w world) File(path string) ([]byte, error) {
	if content, ok := w["file "+path]; ok {
		return []byte(content), nil
	}
	return nil, fs.ErrNotExist
}

func (w world) Get(query Query) ([]byte, error) {
	key := query.Path
	if query.Namespace != "" {
		key += "@" + query.Namespace
	}
	if query.Params != "" {
		key += "?" + query.Params
	}
	if key == "var/denied" {
		return nil, errors.New("permission denied")
	} else if answer, ok := w[key]; ok {
		return []byte(answer), nil
	}
	return nil, nil
}

var cluster = world{
	"env NAME": "web", "env EMPTY": "", "file local/a": "alpha\n",
	"var/db":         `{"Namespace": "default", "Path": "db", "ModifyIndex": 7, "Items": {"user": "app", "pass": "s3\"cret"}}`,
	"var/db@prod":    `{"Namespace": "prod", "Path": "db", "Items": {"user": "live"}}`,
	"vars?prefix=d":  `[{"Namespace": "default", "Path": "db"}, {"Namespace": "default", "Path": "dns"}]`,
	"vars?prefix=no": `[]`,
	"services":       `[{"Namespace": "default", "Services": [{"ServiceName": "api", "Tags": ["b", "a"]}, {"ServiceName": "db", "Tags": []}]}]`,
	"service/api": `[
		{"ID": "1", "ServiceName": "api", "NodeID": "id-z", "NodeName": "z", "Datacenter": "dc1", "Address": "10.0.0.1", "Port": 81, "Status": "passing", "Tags": ["a"], "Meta": {"shard": "2"}},
		{"ID": "2", "ServiceName": "api", "NodeID": "id-y", "NodeName": "y", "Datacenter": "dc2", "Address": "10.0.0.2", "Port": 82, "Status": "passing", "Tags": ["a", "b"]},
		{"ID": "3", "ServiceName": "api", "NodeID": "id-x", "NodeName": "x", "Datacenter": "dc1", "Address": "10.0.0.3", "Port": 83, "Status": "critical"}]`,
	"service/api?filter=%22b%22+in+Tags": `[{"ID": "2", "Port": 82, "Status": "passing"}]`,
	"service/api?choose=1%7Cweb":         `[{"ID": "3", "Port": 83}]`,
	"service/none":                       `[]`,
}

func render(t *testing.T, text string) (Result, error) {
	return Template{Name: "t", Text: text}.Render(t.Context(), cluster)
}

func TestFunctions(t *testing.T) {
	for text, want := range map[string]string{
		`{{env "NAME"}}/{{env "UNSET"}}/{{envOrDefault "UNSET" "x"}}/{{envOrDefault "EMPTY" "x"}}`: "web//x/",
		`{{file "local/a" | trimSpace}}`: "alpha",

		`{{with nomadVar "db"}}{{.user}} {{.pass | toJSON}} {{.user.Value | toUpper}} [{{.absent}}]{{end}}`:   `app "s3\"cret" APP []`,
		`{{range $k, $v := nomadVar "db"}}{{$k}}={{$v.Key}} {{end}}`:                                          "pass=pass user=user ",
		`{{with nomadVar "db"}}{{.Keys}} {{range .Tuples}}{{.K}} {{end}}{{.Metadata.ModifyIndex}}{{end}}`:     "[pass user] pass user 7",
		`{{(nomadVar "/db@prod").user}} {{(nomadVar "db@prod.global").Parent.Namespace}}`:                     "live prod",
		`{{nomadVar "db@prod" | toJSON}} {{nomadVar "db@prod" | toYAML}} {{nomadVar "db@prod" | toTOML}}`:     `{"user":"live"} user: live user = "live"`,
		`{{nomadVarExists "db"}} {{nomadVarExists "other"}} {{nomadVarList "d"}} {{len (nomadVarList "no")}}`: "true false [db dns] 0",

		`{{range nomadService "api"}}{{.Address}}:{{.Port}}@{{.Node}} {{end}}`:                               "10.0.0.1:81@id-z 10.0.0.2:82@id-y 10.0.0.3:83@id-x ",
		`{{range nomadService 1 (env "NAME") "api"}}{{.Port}}{{end}}`:                                        "83",
		`{{range nomadService "b.api"}}{{.Port}}{{end}}`:                                                     "82",
		`{{range nomadService "none"}}x{{else}}nobody{{end}}`:                                                "nobody",
		`{{range service "api"}}{{.Node}}:{{.Port}} {{end}}`:                                                 "y:82 z:81 ",
		`{{len (service "api|any")}} {{len (service "api" "critical,warning")}}`:                             "3 1",
		`{{range service "api@dc1~_agent"}}{{.ID}}{{.ServiceMeta.shard}}{{end}}`:                             "12",
		`{{range services}}{{.Name}}{{.Tags}} {{end}}{{len nomadServices}}`:                                  "api[a b] db[] 2",
		`{{range $tag, $all := service "api" | byTag}}{{$tag}}{{len $all}}{{end}}`:                           "a2b1",
		`{{range $key, $all := service "api" | byMeta "shard|int"}}{{$key}} {{end}}`:                         "00000 00002 ",
		`{{range service "api"}}{{.Tags | contains "b"}} {{in .Tags "a"}} {{end}}`:                           "true true false true ",
		`{{"abc" | contains "bc"}} {{sprig_list 1 2 | contains ("2" | parseInt)}}`:                           "true true",
		`{{$l := split "," "a,b"}}{{containsAll (split "," "a,c") $l}} {{containsAny (split "," "a,c") $l}}`: "false true",

		`{{"a b" | toTitle}} {{"a.b" | replaceAll "." "_"}} {{"a1" | regexReplaceAll "\\d" "x"}} {{"a" | regexMatch "^b"}}`: "A B a_b ax false",
		`{{" a,b\n" | split "," | join "+"}} {{len (split "," " ")}} {{(splitToMap "," "=" "a=1,b=2").b}}`:                  "a+b 0 2",
		`{{"xax" | trim "x"}} {{"abc" | trimPrefix "a" | trimSuffix "c"}}`:                                                  "a b",
		`{{"a\n\nb" | indent 2}}`: "  a\n\n  b",
		`{{"hi" | base64Encode}} {{"aGk=" | base64Decode}} {{"" | md5sum}}`:                           "aGk= hi d41d8cd98f00b204e9800998ecf8427e",
		`{{(parseJSON "{\"a\": [1]}").a}} {{(parseYAML "a: b").a}} {{parseInt ""}} {{parseBool "1"}}`: "[1] b 0 true",
		`{{5 | subtract 2}} {{7 | divide 2}} {{7 | divide 2.0}} {{7 | modulo 4}} {{maximum 1 2}}`:     "3 3 3.5 3 2",
		`{{range loop 2}}{{.}}{{end}} {{range $i := loop "5" 7}}{{$i}}{{end}}`:                        "01 56",

		`{{scratch.Set "a" 1}}{{scratch.SetX "a" 2}}{{scratch.Get "a"}} {{scratch.Key "b"}}`:                       "1 false",
		`{{scratch.MapSet "m" "x/y" 1}}{{scratch.MapSet "m" "x/z" 2}}{{scratch.Get "m" | explodeMap | toJSON}}`:    `{"x":{"y":1,"z":2}}`,
		`{{mergeMap (parseJSON "{\"a\":{\"b\":1}}") (parseJSON "{\"a\":{\"b\":2,\"c\":3}}") | toJSON}}`:            `{"a":{"b":1,"c":3}}`,
		`{{define "x"}}<{{.}}>{{end}}{{executeTemplate "x" 1 | toUpper}}{{template "x" 2}}`:                        "<1><2>",
		`{{sprig_list "a" "a" | sprig_uniq | sprig_last}} {{sprig_nospace (sprig_cat "a" "b")}} {{sprig_until 2}}`: "a ab [0 1]",
		`{{sprig_env "NAME"}} [{{sprig_env "PATH"}}] {{sprig_expandenv "$NAME"}} {{len (sprig_randAlphaNum 9)}}`:   "web [] web 9",
	} {
		result, err := render(t, text)
		must.NoError(t, err, must.Sprint(text))
		must.SliceEmpty(t, result.Missing, must.Sprint(text))
		must.Eq(t, want, string(result.Content), must.Sprint(text))
	}
}

func TestMissingDataIsNamed(t *testing.T) {
	result, err := render(t, `{{nomadVar "a"}}{{nomadVar "a"}}{{nomadVarExists "denied"}}{{nomadVarListSafe "no"}}{{index (file "b") 3}}`)
	must.NoError(t, err)
	must.Eq(t, []string{`variable "a"`, `variable "denied" (permission denied)`, `any variable under "no"`, `file "b"`}, result.Missing)
	must.Nil(t, result.Content)
}

func TestCheckNamesTheAlternative(t *testing.T) {
	for text, want := range map[string]string{
		"\n{{with secret \"a\"}}{{end}}": `"secret", at line 2, needs Vault`,
		`{{keyOrDefault "a" "b"}}`:       "read them with nomadVar",
		`{{"a" | writeToFile "/x"}}`:     "prestart task",
		`{{nomadVars "a"}}`:              `did you mean "nomadVar"?`,
		`{{if true}}`:                    "does not parse at line 1",
		`{{ $labels.instance }}`:         "set left_delimiter",
	} {
		must.ErrorContains(t, Template{Name: "t", Text: text}.check(), want)
	}
	must.NoError(t, Template{Name: "100%", Text: `{{ secret }} [[ env "A" ]]`, LeftDelim: "[[", RightDelim: "]]"}.check())
}

func TestMistakesEndInErrors(t *testing.T) {
	for text, want := range map[string]string{
		`{{mustEnv "EMPTY"}}`:                                   "EMPTY is empty",
		`{{(nomadVar "db").pass.Value | parseInt}}`:             `parsing "<redacted>"`,
		`{{(nomadVar "db").pass.Value | toUpper | parseInt}}`:   `parsing "<redacted>"`,
		`{{1 | divide 0}}`:                                      "divide by zero",
		`{{service "api|fine"}}`:                                "not a status",
		`{{range loop 100}}{{sprig_repeat 1000000 "a"}}{{end}}`: "larger than 16 MiB",
	} {
		_, err := render(t, text)
		must.ErrorContains(t, err, want, must.Sprint(text))
	}
	_, err := Template{Name: "t", Text: `{{(nomadVar "db").absent}}`, ErrorOnMissingKey: true}.Render(t.Context(), cluster)
	must.ErrorContains(t, err, `no entry for key "absent"`)
}

func TestEndlessTemplateIsInterrupted(t *testing.T) {
	ctx, cancel := context.WithTimeout(t.Context(), 20*time.Millisecond)
	defer cancel()
	_, err := Template{Name: "t", Text: `{{if true}}{{range 9000000000000000000}}{{end}}{{end}}`}.Render(ctx, cluster)
	must.ErrorContains(t, err, "deadline exceeded")
}

func TestInputsFollowWhatIsRead(t *testing.T) {
	template := Template{Name: "t", Text: `{{env "A"}}{{sprig_uuidv4}}`}
	inputs := func(w world) string {
		result, err := template.Render(t.Context(), w)
		must.NoError(t, err)
		return result.Inputs
	}
	must.Eq(t, inputs(world{"env A": "1"}), inputs(world{"env A": "1", "env B": "2"}))
	must.NotEq(t, inputs(world{"env A": "1"}), inputs(world{"env A": "2"}))
}
