//go:build linux

package main

import (
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/shoenig/test/must"

	"github.com/berth-scheduler/berth/bench/internal/rig"
)

func lineOf(name string, traits traits, small, large, nomadSmall, nomadLarge float64) line {
	return line{name: name, traits: traits, cells: [2][2]cell{{{seconds: small}, {seconds: large}}, {{seconds: nomadSmall}, {seconds: nomadLarge}}}}
}

func TestTheWorstRowsAreMarked(t *testing.T) {
	broken := lineOf("broken", 0, 1, 0, 0, 0)
	broken.cells[0][1].failed = true
	var table strings.Builder
	printTable(&table, options{}, []line{
		lineOf("good", 0, 1, 1, 5, 5),
		lineOf("linear", linear, 1, 10, 0, 0),
		lineOf("grows", 0, 1, 9, 0, 0),
		lineOf("slower-when-small", 0, 4, 4, 1, 100),
		lineOf("close", 0, 2, 2, 3, 3),
		broken,
	})
	for _, want := range []string{
		`good .* 5 *`, `linear .* - *`, `grows .* GROWS #2`, `slower-when-small .* 0.25 +SLOWER #1`, `close .* 1.5 +close #3`, `broken +1000 +FAILED .*`,
	} {
		must.RegexMatch(t, regexp.MustCompile("(?m)^"+want+"$"), table.String())
	}
}

func TestAWrongAnswerFailsItsRow(t *testing.T) {
	b := &bench{options: options{timeout: time.Minute}}
	answer := rig.Response{Body: []byte(`[{"ID": "a"}, {"ID": "b"}]`)}
	must.NoError(t, b.attempt(t.Context(), "right", func(b *bench) { b.sameKeys(answer, []string{"a", "b"}) }))
	for name, wrong := range map[string]func(*bench){
		"missing entry": func(b *bench) { b.sameKeys(answer, []string{"a", "b", "c"}) },
		"other order":   func(b *bench) { b.sameKeys(answer, []string{"b", "a"}) },
		"missing text":  func(b *bench) { b.mentions(answer.Body, `"a"`, `"c"`) },
		"other value":   func(b *bench) { same(b, "count", 1, 2) },
		"no sample":     row{run: func(*bench) {}}.repeat,
	} {
		must.Error(t, b.attempt(t.Context(), name, wrong), must.Sprint(name))
	}
}

func TestEachRowCanBeSelectedAlone(t *testing.T) {
	for _, s := range suites {
		for _, r := range s.rows {
			selected, err := selectRows("^" + s.nameOf(r) + "$")
			must.NoError(t, err)
			must.SliceLen(t, 1, selected)
			must.SliceLen(t, 1, selected[0].rows, must.Sprint(s.nameOf(r)))
		}
	}
}
