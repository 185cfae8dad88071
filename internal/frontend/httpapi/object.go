package httpapi

import (
	"cmp"
	"iter"

	"github.com/berth-scheduler/berth/internal/api"
	"github.com/berth-scheduler/berth/internal/base/errkind"
	"github.com/berth-scheduler/berth/internal/server/state"
)

// object declares how the rows of a table are served. A route exists if it has an access rule.
// Lists and reads block, and lists have a prefix, a filter and pages.
type object[T any] struct {
	table *state.Table[T]
	noun  string
	// topic is what reads wait on, if that is more than the table.
	topic state.Topic
	// onlyWithACLs refuses the routes while ACLs are off.
	onlyWithACLs bool

	// listPath lists, and itemPath reads, writes and deletes. createPath, if set, writes a row that the body names.
	listPath, itemPath, createPath string
	list, read, write, remove      access
	// visible keeps rows out of lists, searches and events. By default a row needs the list's capabilities in its namespace.
	visible func(r *request, namespace, name string) bool

	// opens, if set, is false for a namespace in which nothing is visible.
	opens func(r *request, namespace string) bool
	// createIndex, if set, has the rows listed oldest first. The table must have that order.
	createIndex func(*T) uint64

	// show and stub give a row's shape in a read and in a list. They default to the row and to show.
	// An event is shown once for all who subscribe, so the show of a table with events gets no request.
	show, stub func(view, *T) any
	// adjust, if set, changes what a list's filter sees, or applies its own parameters.
	adjust func(*request, *listing[*T])
	// accept makes a row of the request's body, which it reads with r.decodeNamed, or refuses it.
	accept func(*request) (*T, error)
	// missing, if set, replaces the plain error for a name that has no row.
	missing func(name string) error

	// searchContext, if set, is the name under which /v1/search finds the rows.
	searchContext string
	// search and events say who may search the rows, and who may subscribe to the table's events.
	search, events access
}

// view is what a row's shape may depend on.
type view struct {
	h        *handler
	r        *request
	snapshot *state.Snapshot
}

var objectRoutes []route

// serve adds an object's routes, search and events to the API.
func serve[T any](o *object[T]) *object[T] {
	o.topic = cmp.Or(o.topic, o.table.Topic())
	if o.visible == nil {
		o.visible = func(r *request, namespace, _ string) bool {
			return !o.table.Namespaced() || r.grants.InNamespace(namespace, o.list.inNamespace...)
		}
	}
	if o.show == nil {
		o.show = func(_ view, row *T) any { return row }
	}
	if o.stub == nil {
		o.stub = o.show
	}
	for _, route := range []route{
		{get, o.listPath, leader, o.list, o.serveList},
		{put, o.createPath, leader, o.write, o.serveWrite},
		{get, o.itemPath, leader, o.read, o.serveRead},
		{put, o.itemPath, leader, o.write, o.serveWrite},
		{del, o.itemPath, leader, o.remove, o.serveDelete},
	} {
		if o.onlyWithACLs {
			route.handle = withACLs(route.handle)
		}
		if route.pattern != "" && route.access.admits != nil {
			objectRoutes = append(objectRoutes, route)
		}
	}
	if o.searchContext != "" {
		searches[o.searchContext] = searchRule{o.search, o.find}
	}
	if o.events.admits != nil {
		topicRules[o.table.EventTopic()] = topicRule{o.events, o.showsEvent, o.eventPayload}
	}
	return o
}

func (o *object[T]) isVisible(r *request, row *T) bool {
	namespace, name := o.table.Identify(row)
	return o.visible(r, namespace, name)
}

func (o *object[T]) serveList(h *handler, r *request) error {
	rows := listing[*T]{keep: func(row *T) bool { return o.isVisible(r, row) }}
	rows.position = func(row *T) (at position) {
		at.Namespace, at.ID = o.table.Identify(row)
		if o.createIndex != nil {
			at.Index = o.createIndex(row)
		}
		return at
	}
	if o.table.Namespaced() {
		rows.order = byNamespace
	}
	if o.createIndex != nil {
		rows.order = byCreation
	}
	if o.adjust != nil {
		o.adjust(r, &rows)
	}
	from := func(snapshot *state.Snapshot) source[*T] { return o.source(r, snapshot) }
	var part shown
	if o.topic == o.table.Topic() {
		part = rowsOf(from)
	}
	snapshot, err := h.readShown(r, o.topic, part)
	if err != nil {
		return err
	}
	return rows.reply(r, from(snapshot), func(row *T) any { return o.stub(view{h, r, snapshot}, row) })
}

func (o *object[T]) source(r *request, snapshot *state.Snapshot) source[*T] {
	scope := state.Scope{Namespace: r.namespace(), Admits: func(namespace string) bool { return o.opens == nil || o.opens(r, namespace) }}
	if !o.table.Namespaced() {
		scope.Namespace = state.AllNamespaces
	}
	if o.createIndex == nil {
		return seeking(o.table.ByName(snapshot, scope, r.query.Get("prefix")))
	}
	withPrefix := func(prefix string) iter.Seq[*T] { return o.table.List(snapshot, r.namespace(), prefix) }
	return oldestFirst(r, o.table.ByCreation(snapshot, scope), withPrefix)
}

func (o *object[T]) serveRead(h *handler, r *request) error {
	return h.replyShown(r, o.topic, func(snapshot *state.Snapshot) (any, error) {
		row := o.table.Lookup(snapshot, r.namespace(), r.id)
		if row == nil {
			return nil, o.notFound(r.id)
		}
		return o.show(view{h, r, snapshot}, row), nil
	})
}

func (o *object[T]) notFound(name string) error {
	if o.missing != nil {
		return o.missing(name)
	}
	return notFound(o.noun)
}

func (o *object[T]) serveWrite(h *handler, r *request) error {
	row, err := o.accept(r)
	if err != nil {
		return err
	}
	namespace, name := o.table.Identify(row)
	r.id = name // the rule may depend on it, and the path may have lacked it
	if err := cmp.Or(o.write.check(r), o.checkNamespace(r, namespace)); err != nil {
		return err
	}
	return r.replyWritten(h.write(r, o.table.PutCommand(row)))
}

func (o *object[T]) serveDelete(h *handler, r *request) error {
	if err := o.checkNamespace(r, r.namespace()); err != nil {
		return err
	}
	index, err := h.write(r, o.table.DeleteCommand(r.namespace(), r.id))
	if errkind.KindOf(err) == errkind.NotFound {
		return o.notFound(r.id)
	}
	return r.replyWritten(index, err)
}

// checkNamespace applies the route's capabilities to the namespace that a change is in.
func (o *object[T]) checkNamespace(r *request, namespace string) error {
	switch {
	case !o.table.Namespaced():
		return nil
	case namespace == api.AllNamespaces:
		return r.needOneNamespace(o.noun)
	}
	return r.checkActIn(namespace)
}

func (o *object[T]) find(v view, prefix string) ([]string, bool) {
	return firstMatches(o.table.List(v.snapshot, v.r.namespace(), prefix), func(row *T) (string, bool) {
		namespace, name := o.table.Identify(row)
		return name, o.visible(v.r, namespace, name)
	})
}

func (o *object[T]) showsEvent(r *request, e *state.Event) bool {
	return o.visible(r, e.Namespace, e.Key)
}

func (o *object[T]) eventPayload(v view, e *state.Event) any { return o.show(v, e.Row.(*T)) }
