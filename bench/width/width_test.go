//go:build linux

package main

import (
	"errors"
	"regexp"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/shoenig/test/must"

	"github.com/berth-scheduler/berth/bench/internal/rig"
)

func lineOf(name string, traits traits, small, large, nomadSmall, nomadLarge float64) line {
	return line{name: name, traits: traits, cells: [2][2]cell{{{seconds: small}, {seconds: large}}, {{seconds: nomadSmall}, {seconds: nomadLarge}}}}
}

func TestTheWorstRowsAreMarked(t *testing.T) {
	broken := lineOf("broken", 0, 1, 0, 0, 0)
	slow := broken
	slow.cells[1][0].err = errTimeout
	must.False(t, slow.broken())
	broken.cells[0][1].err = errors.New("wrong")
	broken.cells[1][0].err = errTimeout
	must.True(t, broken.broken())
	var table strings.Builder
	lines := []line{
		lineOf("good", 0, 1, 1, 5, 5),
		lineOf("linear", linear, 1, 10, 0, 0),
		lineOf("grows", 0, 1, 9, 0, 0),
		lineOf("slower-when-small", 0, 4, 4, 1, 100),
		lineOf("close", 0, 2, 2, 3, 3),
		broken,
	}
	printTable(&table, options{}, lines)
	printGaps(&table, lines)
	for _, want := range []string{
		`good .* 5 *`, `linear .* - *`, `grows .* GROWS #2`, `slower-when-small .* 0.25 +SLOWER #1`, `close .* 1.5 +close #3`,
		`broken +1000 +FAILED +- +TIMEOUT .*`, `Slower than Nomad: 1\n +0.25 +slower-when-small`, `Faster, but not twice: 1\n +1.5 +close`,
		`Growing: 1\n +9 +grows`, `Failed or out of time: 1\n +- +broken`,
	} {
		must.RegexMatch(t, regexp.MustCompile("(?m)^"+want+"$"), table.String())
	}
}

func TestAWrongAnswerFailsItsRow(t *testing.T) {
	b := &bench{alive: t.Context()}
	answer := rig.Response{Body: []byte(`[{"ID": "a"}, {"ID": "b"}]`)}
	must.NoError(t, b.attempt("right", time.Minute, func(b *bench) { b.sameKeys(answer, []string{"a", "b"}) }))
	for name, wrong := range map[string]func(*bench){
		"missing entry": func(b *bench) { b.sameKeys(answer, []string{"a", "b", "c"}) },
		"other order":   func(b *bench) { b.sameKeys(answer, []string{"b", "a"}) },
		"missing text":  func(b *bench) { b.mentions(answer.Body, `"a"`, `"c"`) },
		"other value":   func(b *bench) { same(b, "count", 1, 2) },
		"no sample":     row{run: func(*bench) {}}.turn,
	} {
		must.Error(t, b.attempt(name, time.Minute, wrong), must.Sprint(name))
	}
}

func TestSystemsTakeTurnsAndOneThatHangsCostsOnlyItsLimit(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		o := options{budget: 200 * time.Millisecond, timeout: time.Minute}
		quick := &bench{Cluster: &rig.Cluster{}, alive: t.Context(), options: o}
		stuck := &bench{Cluster: &rig.Cluster{}, alive: t.Context(), options: o}
		var order []*bench
		start := time.Now()
		row{traits: few, run: func(b *bench) {
			order = append(order, b)
			if b == stuck && b.round == 1 {
				<-b.ctx.Done()
				b.must(b.ctx.Err())
			}
			b.time(func() { time.Sleep(time.Millisecond) })
		}}.compare("row", []*bench{quick, stuck})
		must.True(t, slices.Equal(order, []*bench{quick, stuck, quick, stuck, quick}))
		must.NoError(t, quick.err)
		must.SliceLen(t, 3, quick.samples)
		must.ErrorIs(t, stuck.err, errTimeout)
		must.Less(t, o.timeout+time.Second, time.Since(start))
	})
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
