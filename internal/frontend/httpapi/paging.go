package httpapi

import (
	"cmp"
	"iter"
	"slices"
	"strconv"
	"strings"

	"github.com/berth-scheduler/berth/internal/api"
	"github.com/berth-scheduler/berth/internal/server/state"
)

type position = state.Position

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
		return p.Namespace + "." + p.ID
	case byCreation:
		return strconv.FormatUint(p.Index, 10) + "." + p.ID
	default:
		return p.ID
	}
}

func (o order) parse(token string) (position, bool) {
	first, id, ok := strings.Cut(token, ".")
	switch o {
	case byNamespace:
		return position{Namespace: first, ID: id}, ok
	case byCreation:
		index, err := strconv.ParseUint(first, 10, 64)
		return position{Index: index, ID: id}, ok && err == nil
	default:
		return position{ID: token}, true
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
	// brief, if set, is a form that is cheap to make. Its strings are as in the first of forms that has them.
	brief func(T) any
}

// source has the items of a list. It may have others too, which the listing leaves out.
type source[T any] struct {
	items   state.Pager[T]
	ordered bool
}

// seeking is a source that begins at the page, and is read only as far as that goes.
func seeking[T any](pager state.Pager[T]) source[T] { return source[T]{pager, true} }

// scanning is a source in any order, which is read whole. It is for the rows of one job or node, and the like.
func scanning[T any](items iter.Seq[T]) source[T] {
	return source[T]{items: func(state.Cursor) iter.Seq[T] { return items }}
}

// oldestFirst is the source for a table that is listed by creation, but finds a prefix by ID.
func oldestFirst[T any](r *request, all state.Pager[T], withPrefix func(string) iter.Seq[T]) source[T] {
	prefix := r.query.Get("prefix")
	// One ID in 16 starts with a given digit, so a page of those is soon found among all.
	if prefix == "" || len(prefix) == 1 && strings.Contains("0123456789abcdef", prefix) && r.query.Has("per_page") {
		return seeking(all)
	}
	return scanning(withPrefix(prefix))
}

// shortList is how many items a list may look at before it counts as a costly read.
const shortList = 64

// page returns the items that the request's prefix, filter and paging
// parameters select, and names the next page in the answer's header. It holds at most two pages of them.
func (l listing[T]) page(r *request, from source[T]) ([]T, error) {
	size := int(r.uintParam("per_page", 31))
	prefix := r.query.Get("prefix")
	reverse := r.boolParam("reverse", false)
	direction := 1
	if reverse {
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

	best := selection[T]{direction: direction, ordered: from.ordered}
	if size > 0 {
		best.limit = size + 1 // the one more starts the next page
	}
	cursor := state.Cursor{Reverse: reverse}
	if token != "" {
		cursor.From = first
	}
	seen := 0
	for item := range from.items(cursor) {
		seen++
		if seen == shortList+1 {
			if err := r.compute(); err != nil {
				return nil, err
			}
		}
		at := l.position(item)
		if token != "" && direction*at.Compare(first) < 0 || !best.admits(at) ||
			!strings.HasPrefix(at.ID, prefix) || l.keep != nil && !l.keep(item) {
			continue
		}
		if ok, err := passes(item); err != nil {
			return nil, err
		} else if ok {
			best.add(at, item)
		}
		if best.complete() {
			break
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

	// ordered is set if the items come in order. They are then kept in inOrder.
	ordered bool
	inOrder []T
}

type entry[T any] struct {
	at   position
	item T
}

func (s *selection[T]) admits(at position) bool {
	return !s.full || s.direction*at.Compare(s.entries[s.limit-1].at) < 0
}

// complete reports whether no later item can be wanted.
func (s *selection[T]) complete() bool { return s.limit > 0 && len(s.inOrder) == s.limit }

func (s *selection[T]) add(at position, item T) {
	if s.ordered {
		s.inOrder = append(s.inOrder, item)
		return
	}
	s.entries = append(s.entries, entry[T]{at, item})
	if len(s.entries) == 2*s.limit {
		s.trim()
	}
}

func (s *selection[T]) trim() {
	slices.SortFunc(s.entries, func(a, b entry[T]) int { return s.direction * a.at.Compare(b.at) })
	if s.limit > 0 && len(s.entries) >= s.limit {
		s.entries, s.full = s.entries[:s.limit], true
	}
}

func (s *selection[T]) items() []T {
	if s.ordered {
		return s.inOrder
	}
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
func (l listing[T]) reply(r *request, from source[T], show func(T) any) error {
	if l.forms == nil {
		l.forms = []func(T) any{show}
	}
	page, err := l.page(r, from)
	if err != nil {
		return err
	}
	return replyList(r, page, show)
}
