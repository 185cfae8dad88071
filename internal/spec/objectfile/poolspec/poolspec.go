// Package poolspec reads the files of `ipam pool apply`.
package poolspec

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/hashicorp/hcl/v2"

	"github.com/berth-scheduler/berth/internal/resource/ipam"
	"github.com/berth-scheduler/berth/internal/spec/document"
	structs "github.com/berth-scheduler/berth/nomad-structs"
)

// Pool is a pool with its place in the file, as FILE:LINE.
type Pool struct {
	*structs.IPPool
	Place string
}

// Parse reads and checks the pools in text, which is HCL or JSON as textfile
// returns it. The error has a line for each mistake.
func Parse(filename string, text []byte) ([]Pool, error) {
	r := &reader{filename: filename, text: text}
	check, read := document.CheckHCL2, r.hclBlocks
	if document.StartsLikeJSON(text) {
		check = document.CheckJSON
		read = r.jsonBlocks
	}
	if fault := check(text); fault != nil {
		return nil, fmt.Errorf("%s:%d: %s", filename, fault.Line, fault.Cause)
	}
	var pools []Pool
	for _, b := range read() {
		if i := slices.IndexFunc(pools, func(p Pool) bool { return p.Name == b.name }); i >= 0 {
			r.refuse(b.at, "pool %q is already defined at %s: rename one, or merge their addresses", b.name, pools[i].Place)
			continue
		}
		pools = append(pools, Pool{r.pool(b), place(b.at)})
	}
	if len(pools) == 0 && len(r.mistakes) == 0 {
		return nil, fmt.Errorf(`%s: the file defines no pool: write pool "NAME" { ... }`, filename)
	}
	if len(r.mistakes) > 0 {
		return nil, r.err()
	}
	return pools, nil
}

// block is a pool as either syntax gives it.
type block struct {
	name     string
	at       hcl.Range
	settings []setting
}

type setting struct {
	key   string
	at    hcl.Range
	value hcl.Expression
}

type reader struct {
	filename string
	text     []byte
	mistakes []mistake
}

type mistake struct {
	at      hcl.Range
	message string
}

func place(at hcl.Range) string { return fmt.Sprintf("%s:%d", at.Filename, at.Start.Line) }

func (r *reader) refuse(at hcl.Range, format string, args ...any) {
	r.mistakes = append(r.mistakes, mistake{at, fmt.Sprintf(format, args...)})
}

func (r *reader) err() error {
	const most = 20
	slices.SortStableFunc(r.mistakes, func(a, b mistake) int { return a.at.Start.Line - b.at.Start.Line })
	var all []error
	for _, m := range r.mistakes[:min(len(r.mistakes), most)] {
		all = append(all, fmt.Errorf("%s: %s", place(m.at), m.message))
	}
	return errors.Join(all...)
}

func (r *reader) pool(b block) *structs.IPPool {
	pool, before := &structs.IPPool{Name: b.name}, len(r.mistakes)
	seen := map[string]setting{}
	for _, s := range b.settings {
		if first, repeated := seen[fold(s.key)]; repeated {
			r.refuse(s.at, "%s is already set on line %d", s.key, first.at.Start.Line)
			continue
		}
		seen[fold(s.key)] = s
		r.set(pool, s)
	}
	if len(r.mistakes) > before {
		return pool // a check would only repeat them
	}
	r.check(pool, b.at, seen)
	return pool
}

// check places the pool's first mistake at the setting that has it.
func (r *reader) check(pool *structs.IPPool, at hcl.Range, settings map[string]setting) {
	err := ipam.CheckPool(pool)
	if wrong, ok := errors.AsType[*ipam.FieldError](err); ok {
		key := fold(wrong.Field)
		if key == "name" { // the message quotes it
			r.refuse(at, "%s", err)
			return
		}
		if s, set := settings[key]; set {
			at = placeOfItem(s, wrong.Message)
		} else if example, needed := required[key]; needed {
			r.refuse(at, "pool %q needs %s, such as %s = %s", pool.Name, key, key, example)
			return
		}
	}
	if err != nil {
		r.refuse(at, "pool %q: %s", pool.Name, err)
	}
}

// fold gives a file's key and the API's field the same spelling.
func fold(key string) string { return strings.ToLower(strings.ReplaceAll(key, "_", "")) }

// placeOfItem returns the place of the list item that a message quotes, or else of the setting.
func placeOfItem(s setting, message string) hcl.Range {
	items, _ := hcl.ExprList(s.value) // none if it is not a list
	for _, item := range items {
		if text, ok := asText(item); ok && strings.Contains(message, fmt.Sprintf("%q", text)) {
			return item.Range()
		}
	}
	return s.at
}
