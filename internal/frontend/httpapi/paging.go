package httpapi

import (
	"cmp"
	"iter"
	"slices"
	"strconv"
	"strings"

	"github.com/berth-scheduler/berth/internal/api"
)

// position is an item's place in a list. An order uses the fields it needs.
type position struct {
	index     uint64
	namespace string
	id        string
}

func (p position) compare(q position) int {
	if p.index != q.index {
		return cmp.Compare(p.index, q.index)
	}
	if p.namespace != q.namespace {
		return strings.Compare(p.namespace, q.namespace)
	}
	return strings.Compare(p.id, q.id)
}

// order is the order of a list, and with it the form of its page tokens.
type order uint8

const (
	byID        order = iota // ID
	byNamespace              // NAMESPACE.ID
	byCreation               // CREATEINDEX.ID
)

func (o order) token(p position) string {
	switch o {
	case byNamespace:
		return p.namespace + "." + p.id
	case byCreation:
		return strconv.FormatUint(p.index, 10) + "." + p.id
	default:
		return p.id
	}
}

func (o order) parse(token string) (position, bool) {
	first, id, ok := strings.Cut(token, ".")
	switch o {
	case byNamespace:
		return position{namespace: first, id: id}, ok
	case byCreation:
		index, err := strconv.ParseUint(first, 10, 64)
		return position{index: index, id: id}, ok && err == nil
	default:
		return position{id: token}, true
	}
}

// listing describes one kind of list.
type listing[T any] struct {
	order    order
	position func(T) position
	// keep, if set, applies the route's own parameters.
	keep func(T) bool
	// forms give the values on which a filter is tried, until one has the
	// fields that it names.
	forms []func(T) any
}

// shortList is how many items a list may look at before it counts as a costly read.
const shortList = 64

// page returns the items that the request's prefix, filter and paging
// parameters select, and names the next page in the answer's header. It reads
// the items once, in any order, and holds at most two pages of them.
func (l listing[T]) page(r *request, items iter.Seq[T]) ([]T, error) {
	size := int(r.uintParam("per_page", 31))
	prefix := r.query.Get("prefix")
	direction := 1
	if r.boolParam("reverse", false) {
		direction = -1
	}
	token := r.query.Get("next_token")
	first, ok := l.order.parse(token)
	if token != "" && !ok {
		r.refuseParam("next_token", "a token from this list's "+api.HeaderNextToken+" header")
	}
	defer r.leaveCore()
	if r.query.Get("filter") != "" {
		if err := r.compute(); err != nil {
			return nil, err
		}
	}
	passes, err := l.filter(r.Context(), r.query.Get("filter"))
	err = cmp.Or(r.badParam, err)
	if err != nil {
		return nil, err
	}

	best := selection[T]{direction: direction}
	if size > 0 {
		best.limit = size + 1 // the one more starts the next page
	}
	seen := 0
	for item := range items {
		seen++
		if seen == shortList+1 {
			if err := r.compute(); err != nil {
				return nil, err
			}
		}
		at := l.position(item)
		if token != "" && direction*at.compare(first) < 0 || !best.admits(at) ||
			!strings.HasPrefix(at.id, prefix) || l.keep != nil && !l.keep(item) {
			continue
		}
		if ok, err := passes(item); err != nil {
			return nil, err
		} else if ok {
			best.add(at, item)
		}
	}
	page := best.items()
	if size > 0 && len(page) > size {
		r.w.Header().Set(api.HeaderNextToken, l.order.token(l.position(page[size])))
		page = page[:size]
	}
	return page, nil
}

// selection keeps the items that come first, out of any number.
type selection[T any] struct {
	limit     int // 0 keeps all
	direction int // 1 or -1
	entries   []entry[T]
	full      bool // entries[limit-1] is the last that can still be wanted
}

type entry[T any] struct {
	at   position
	item T
}

func (s *selection[T]) admits(at position) bool {
	return !s.full || s.direction*at.compare(s.entries[s.limit-1].at) < 0
}

func (s *selection[T]) add(at position, item T) {
	s.entries = append(s.entries, entry[T]{at, item})
	if len(s.entries) == 2*s.limit {
		s.trim()
	}
}

func (s *selection[T]) trim() {
	slices.SortFunc(s.entries, func(a, b entry[T]) int { return s.direction * a.at.compare(b.at) })
	if s.limit > 0 && len(s.entries) >= s.limit {
		s.entries, s.full = s.entries[:s.limit], true
	}
}

func (s *selection[T]) items() []T {
	s.trim()
	items := make([]T, len(s.entries))
	for i, entry := range s.entries {
		items[i] = entry.item
	}
	return items
}

// asStored is the form of an item that a filter can look into as it is.
func asStored[T any](item T) any { return item }

// reply answers with the page that the request selects. Unless the listing has forms, a filter sees what is shown.
func (l listing[T]) reply(r *request, items iter.Seq[T], show func(T) any) error {
	if l.forms == nil {
		l.forms = []func(T) any{show}
	}
	page, err := l.page(r, items)
	if err != nil {
		return err
	}
	return replyList(r, page, show)
}
