package render

import (
	"fmt"
	"testing"
	"time"

	"github.com/shoenig/test/must"

	"github.com/berth-scheduler/berth/internal/spec/template"
)

func TestTasksShareAWatchButNotTheirRights(t *testing.T) {
	staged(t, func(s *stage) {
		s.put("a", "1")
		var stops []func()
		for i := range 4 {
			stops = append(stops, s.startAs(fmt.Sprint("jwt", i), fmt.Sprint("t", i, "/"), nil, text(showA)))
		}
		files := func() string { return s.read("t0/0") + s.read("t1/0") + s.read("t2/0") + s.read("t3/0") }
		s.edit(func() { s.reads, s.values["a"] = 0, "2" })
		must.Eq(t, "2222", files())
		s.mu.Lock()
		must.Eq(t, 1, s.reads)
		must.Eq(t, 1, s.open)
		s.mu.Unlock()

		// Whether a task asks or rides, it loses the data with its right, and nobody else does.
		for i, want := range []string{"2aaa", "babb", "ccbc", "dddc"} {
			s.edit(func() { s.denied = fmt.Sprint("jwt", i) })
			time.Sleep(time.Minute)
			s.put("a", string(rune('a'+i)))
			must.Eq(t, want, files())
		}
		s.edit(func() { s.denied = "" })
		time.Sleep(time.Minute)
		for i, want := range []string{"d000", "d011", "d012"} {
			stops[i]()
			s.put("a", fmt.Sprint(i))
			must.Eq(t, want, files())
		}
	})
}

func TestOnlyTasksWithTheSameRightsShareAList(t *testing.T) {
	one, other := API{Namespace: "n", Workload: "one"}, API{Namespace: "n", Workload: "other"}
	for path, shared := range map[string]bool{"var/a": true, "service/a": true, "vars": false, "services": false, "var/../vars": false} {
		query := template.Query{Path: path}
		must.Eq(t, shared, one.keyOf(query) == other.keyOf(query), must.Sprint(path))
	}
}

// The servers let a query sleep on if, when they next look, its subject is as it was.
func TestTaskLearnsOfADeletionThatTheSharedQuerySleptThrough(t *testing.T) {
	staged(t, func(s *stage) {
		unnoticed := func(change func()) {
			s.mu.Lock()
			defer s.mu.Unlock()
			change()
			s.index++
		}
		const show = `{{ if nomadVarExists "a" }}there{{ else }}gone{{ end }}`
		s.startAs("jwt0", "early/", nil, text(show))
		unnoticed(func() { s.values["a"] = "1" })
		s.startAs("jwt1", "late/", nil, text(show))
		must.Eq(t, "there", s.read("late/0"))
		unnoticed(func() { delete(s.values, "a") })
		time.Sleep(5 * time.Second)
		must.Eq(t, "gone", s.read("late/0"))

		unnoticed(func() { s.reads = 0 })
		time.Sleep(time.Minute)
		unnoticed(func() { must.Eq(t, [2]int{0, 1}, [2]int{s.reads, s.open}, must.Sprint("they share one query again")) })
	})
}
