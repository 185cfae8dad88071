package jobtemplate

import (
	"context"
	"strings"
	"testing"

	"github.com/shoenig/test/must"

	"github.com/berth-scheduler/berth/internal/pattern"
)

func TestValuesAreBounded(t *testing.T) {
	const (
		big     = `{{$s := sprig_repeat 20000 "a"}}`
		doubled = `{{$l := sprig_list (sprig_repeat 100000 "a")}}{{range 20}}{{$l = sprig_append $l $l}}{{end}}`
	)
	for _, text := range []string{
		`{{$s := "a"}}{{range 28}}{{$s = print $s $s}}{{end}}`,
		big + `{{replaceAll "a" $s $s}}`,
		big + `{{sprig_replace "" $s $s}}`,
		big + `{{regexReplaceAll "." $s $s}}`,
		big + `{{sprig_regexReplaceAll ".+" $s (sprig_repeat 20000 "$0")}}`,
		big + `{{join $s (split "" $s)}}`,
		big + `{{sprig_join $s (sprig_until 20000)}}`,
		big + `{{printf (sprig_repeat 20000 "%[1]s") $s}}`,
		`{{printf "%999999d" (sprig_until 400)}}`,
		`{{sprig_repeat 2000000 "a" | sprig_split ""}}`,
		`{{sprig_repeat 2000000 "{}," | printf "[%s{}]" | parseJSON}}`,
		`{{sprig_dict (sprig_repeat 1000 "a/") 1 | explodeMap}}`,
		`{{$l := 1}}{{range 200}}{{$l = sprig_list $l}}{{end}}`,
		`{{$d := sprig_dict}}{{range $i := 200}}{{$_ := sprig_set $d (print $i) sprig_dict}}{{end}}{{sprig_dict (sprig_repeat 1000000 "a") $d | toTOML}}`,
		`{{byMeta (sprig_repeat 1000000 "shard,") (service "api")}}`,
		doubled + `{{$l}}`,
		doubled + `{{toJSON $l}}`,
		doubled + `{{scratch.Set "l" $l}}`,
	} {
		_, err := render(t, text)
		must.ErrorContains(t, err, errTooHeavy.Error(), must.Sprint(text))
	}
	_, err := render(t, `{{$s := sprig_repeat 16000000 "a"}}{{range 40}}{{$kept := sprig_toString $s}}{{end}}`)
	must.ErrorContains(t, err, errOverBudget.Error())
	_, err = render(t, `{{sockaddr "1}}{{2"}}`)
	must.ErrorContains(t, err, "only the functions of go-sockaddr")
}

func TestSmallTemplatesCannotMultiplyMemory(t *testing.T) {
	source := world{"env LARGE": strings.Repeat("a", 1<<20)}
	for text, want := range map[string]string{
		`{{$l := sprig_list (env "LARGE")}}{{range 20}}{{$l = sprig_append $l $l}}{{end}}{{eq $l $l}}`: "non-comparable type",
		`{{sprig_repeat 100000 "$LARGE" | sprig_expandenv}}`:                                           errTooHeavy.Error(),
		`{{regexReplaceAll (sprig_repeat 30000 "(a?)") "$1" "a"}}`:                                     pattern.ErrTooLarge.Error(),
		`{{sprig_mustRegexMatch (sprig_repeat 3000 "a{1000}") "a"}}`:                                   pattern.ErrTooLarge.Error(),
		`{{sockaddr "join 1 (join 1 (join 1 1 .) .) ."}}`:                                              "at most two joins",
	} {
		_, err := Template{Name: "t", Text: text}.Render(t.Context(), source)
		must.ErrorContains(t, err, want, must.Sprint(text))
	}
}

func TestMethodsAndOutputAreCharged(t *testing.T) {
	for _, text := range []string{`{{$_ := sprig_now.Format "x"}}`, `{{$t := sprig_now}}{{if ("x" | $t.Format)}}{{end}}`, `x`} {
		made := func(text string) int {
			r := &rendering{ctx: t.Context()}
			var err error
			r.parsed, err = Template{Name: "t", Text: text}.parse(r)
			must.NoError(t, err)
			_, err = r.execute("t", nil)
			must.NoError(t, err)
			return r.made
		}
		must.Eq(t, 999, made(strings.ReplaceAll(text, "x", strings.Repeat("x", 1000)))-made(text), must.Sprint(text))
	}
}

func TestLargeHonestTemplatesRender(t *testing.T) {
	result, err := render(t, `{{$l := sprig_list}}{{$d := sprig_dict}}{{range $i := loop 2000}}{{$name := printf "%-*s-%05d" 8 "web" $i}}`+
		`{{$l = sprig_append $l $name}}{{$_ := sprig_set $d $name $i}}{{template "none"}}{{end}}{{define "none"}}{{end}}`+
		`{{len (sprig_join "," $l)}} {{len $d}} {{$d.absent}} {{(nomadVar "db").user}}`)
	must.NoError(t, err)
	must.Eq(t, "29999 2000 <no value> app", string(result.Content))
}

func TestNestingIsBounded(t *testing.T) {
	for text, want := range map[string]error{
		strings.Repeat("{{if 1}}", 300) + strings.Repeat("{{end}}", 300):        errTooNested,
		"{{" + strings.Repeat("(", 300) + "1" + strings.Repeat(")", 300) + "}}": errTooNested,
		strings.Repeat("{{if 1}}", maxActions+1):                                errTooManyActions,
	} {
		must.ErrorIs(t, Template{Name: "t", Text: text}.Check(), want)
	}
	_, err := render(t, `{{define "x"}}{{if 1}}{{template "x"}}{{end}}{{end}}{{template "x"}}`)
	must.ErrorContains(t, err, errTooManyCalls.Error())
}

func TestSlowFunctionIsLeftBehind(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	release, late := make(chan struct{}), make(chan error)
	_, err := detach(ctx, cluster, func(source Source) (Result, error) {
		cancel()
		<-release
		_, err := source.File("local/a")
		late <- err
		return Result{}, nil
	})
	must.ErrorIs(t, err, context.Canceled)
	close(release)
	must.ErrorIs(t, <-late, context.Canceled)
}
