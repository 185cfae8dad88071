package template

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/shoenig/test/must"
)

func (t Template) check() error {
	if fault := faultsOf([]Template{t})[0]; fault != "" {
		return errors.New(fault)
	}
	return nil
}

func TestRunawayTemplatesFail(t *testing.T) {
	for text, want := range map[string]string{
		`{{$s := "x"}}{{range loop 60}}{{$s = print $s $s}}{{end}}`:          "needs more than 256 MiB of memory",
		`{{sprig_repeat 4000000000 "a"}}`:                                    "needs more than 256 MiB of memory",
		`{{define "x"}}{{executeTemplate "x"}}{{end}}{{template "x"}}`:       "nested too deeply",
		`{{$d := sprig_dict}}{{sprig_set $d "a" (sprig_list $d)}}`:           "nested too deeply",
		`{{range $i := 99}}{{env (sprig_repeat 1000000 (print $i))}}{{end}}`: "makes more than 20 MiB",
	} {
		_, err := render(t, text)
		must.ErrorContains(t, err, want, must.Sprint(text))
	}
	t.Cleanup(func() { renderings.Limits = limits })
	renderings.CPU = 100 * time.Millisecond
	_, err := Template{Name: "t", Namespace: "hasty", Text: `{{range 9000000000000000000}}{{end}}`}.Render(t.Context(), cluster)
	must.ErrorContains(t, err, "computes for more than 100ms")
}

func TestLongTextsAreCheckedInASandbox(t *testing.T) {
	_, err := Check([]Template{{Name: "t", Text: strings.Repeat("{{if 1}}", 1<<20)}})
	must.ErrorContains(t, err, "nested too deeply")
	long := strings.Repeat("{{1}}", 64<<10)
	faults, err := Check([]Template{{Name: "t", Text: long}, {Name: "t", Text: long + "{{secret}}"}})
	must.NoError(t, err)
	must.Eq(t, "", faults[0])
	must.StrContains(t, faults[1], "needs Vault")
}

// costliest returns the texts of a size that take the parser the most time and stack.
func costliest(size int) map[string]string {
	return map[string]string{
		// Each use of a variable searches all that were declared.
		"variables": strings.Repeat("{{$a:=1}}", size/18-1) + "{{$b:=1}}{{print" + strings.Repeat(" $b", size/6-3) + "}}",
		"blocks":    strings.Repeat("{{if 1}}", size/8),
		"brackets":  "{{" + strings.Repeat("(", size-2),
		"empty":     "",
	}
}

func TestAJobsTemplatesShareOneLimit(t *testing.T) {
	t.Cleanup(func() { checks.Limits = limits })
	checks.CPU = 20 * time.Millisecond
	for name, text := range costliest(64 << 10) {
		many := slices.Repeat([]Template{{Namespace: name, Text: text}}, (8<<20)/(len(text)+64))
		_, err := Check(many)
		must.ErrorContains(t, err, "computes for more than 20ms", must.Sprint(name))
	}
}

// BenchmarkCheck times the most that a job can have parsed outside a sandbox.
func BenchmarkCheck(b *testing.B) {
	for name, text := range costliest(shortText - parserCost) {
		templates := slices.Repeat([]Template{{Text: text}}, shortText/(len(text)+parserCost))
		b.Run(name, func(b *testing.B) {
			for b.Loop() {
				_, err := Check(templates)
				must.NoError(b, err)
			}
		})
	}
}

func TestLargeHonestTemplatesRender(t *testing.T) {
	result, err := render(t, `{{$l := sprig_list}}{{$d := sprig_dict}}{{range $i := loop 2000}}{{$name := printf "%-*s-%05d" 8 "web" $i}}`+
		`{{$l = sprig_append $l $name}}{{$_ := sprig_set $d $name $i}}{{template "none"}}{{end}}{{define "none"}}{{end}}`+
		`{{len (sprig_join "," $l)}} {{len $d}} {{$d.absent}} {{(nomadVar "db").user}}`)
	must.NoError(t, err)
	must.Eq(t, "29999 2000 <no value> app", string(result.Content))

	result, err = Template{Name: "t", Text: `{{file "large" | toUpper}}`}.Render(t.Context(), world{"file large": strings.Repeat("a", MaxSize)})
	must.NoError(t, err)
	must.Eq(t, MaxSize, len(result.Content))
}

func TestDeniedFunctionsFail(t *testing.T) {
	for text, denied := range map[string]bool{`{{sprig_upper "a"}}`: true, `{{"a" | file}}`: true, `{{toUpper "a"}}`: false} {
		_, err := Template{Name: "t", Text: text, Denied: []string{"sprig_*", "file", "plugin"}}.Render(t.Context(), cluster)
		must.Eq(t, denied, strings.Contains(fmt.Sprint(err), "function_denylist"), must.Sprint(text, err))
	}
}

// BenchmarkRender times a namespace's first rendering without a spare child and with one, and its later ones.
func BenchmarkRender(b *testing.B) {
	for _, name := range []string{"later", "first/cold", "first/spare"} {
		b.Run(name, func(b *testing.B) {
			template := Template{Name: "t", Text: `{{env "NAME"}} {{(nomadVar "db").user}} {{range service "api"}}{{.Port}}{{end}}`}
			for i := 0; b.Loop(); i++ {
				if name != "later" {
					template.Namespace = fmt.Sprint(name, i)
				}
				if name == "first/spare" {
					b.StopTimer()
					KeepSpare()
					time.Sleep(400 * time.Millisecond)
					b.StartTimer()
				}
				_, err := template.Render(b.Context(), cluster)
				must.NoError(b, err)
			}
		})
	}
}
