//go:build linux

package main

import (
	"fmt"
	"slices"
	"strings"

	"github.com/berth-scheduler/berth/bench/internal/rig"
)

// list is a route that lists objects.
type list struct {
	name, route string
	field       string // has an entry's key; without it, the list is neither filtered nor paged
}

// expect records a list's entries, of which the inputs say how many there are.
func (b *bench) expect(route string, count int) {
	b.keys[route] = keysOf(b.many(b.get(route)))
	same(b, "entries of "+route, len(b.keys[route]), count)
}

func (b *bench) sameKeys(r rig.Response, want []string) {
	got := keysOf(b.many(r))
	b.check(slices.Equal(got, want), "got %d entries, want %d, or others: %.200s", len(got), len(want), fmt.Sprint(got))
}

// rows reads the list whole, by prefix, a page at a time and through a filter.
func (l list) rows() []row {
	rows := []row{
		{"http/" + l.name + "-all", linear, func(b *bench) { b.sameKeys(b.timeGet(l.route), b.keys[l.route]) }},
		{"http/" + l.name + "-prefix", 0, func(b *bench) {
			key := pick(b, b.keys[l.route])
			prefix := key[:min(len(key), 8)]
			want := slices.DeleteFunc(slices.Clone(b.keys[l.route]), func(key string) bool { return !strings.HasPrefix(key, prefix) })
			b.sameKeys(b.timeGet(rig.With(l.route, "prefix", prefix)), want)
		}},
	}
	if l.field == "" {
		return rows
	}
	return append(rows, row{"http/" + l.name + "-page", 0, l.nextPage}, row{"http/" + l.name + "-filter", linear, l.filter})
}

func (l list) filter(b *bench) {
	key := pick(b, b.keys[l.route])
	b.sameKeys(b.timeGet(rig.With(l.route, "filter", fmt.Sprintf("%s == %q", l.field, key))), []string{key})
}

// nextPage walks through the list from round to round, and starts again at its end.
func (l list) nextPage(b *bench) {
	const perPage = 20
	pages := slices.Collect(slices.Chunk(b.keys[l.route], perPage))
	r := b.timeGet(rig.With(rig.With(l.route, "per_page", fmt.Sprint(perPage)), "next_token", b.token))
	b.sameKeys(r, pages[b.round%len(pages)])
	b.token = r.NextToken()
}

// readOne reads a random object of a list, whose key completes the route.
func readOne(list, route string) func(*bench) {
	return func(b *bench) {
		key := pick(b, b.keys[list])
		same(b, "the object", b.one(b.timeGet(route+key)).key(), key)
	}
}

// showOne has a command show a random object of a list.
func showOne(list, command string) func(*bench) {
	return func(b *bench) {
		key := pick(b, b.keys[list])
		b.mentions(b.timeCLI("%s %s", command, key), key[:min(len(key), 8)])
	}
}

// showAll has a command show a whole list.
func showAll(list, command string) func(*bench) {
	return func(b *bench) {
		output := b.timeCLI("%s", command)
		for _, key := range b.keys[list] {
			b.mentions(output, key[:min(len(key), 8)])
		}
	}
}
