package httpapi

import (
	"cmp"
	"fmt"
	"net/http"
	"net/url"
	"strconv"
	"time"

	"github.com/berth-scheduler/berth/internal/api"
	"github.com/berth-scheduler/berth/internal/base/errkind"
	"github.com/berth-scheduler/berth/internal/base/uuid"
	"github.com/berth-scheduler/berth/internal/server/state"
	structs "github.com/berth-scheduler/berth/nomad-structs"
)

// request is one call of a route.
type request struct {
	*http.Request
	w       http.ResponseWriter
	query   url.Values
	id      string // what the pattern's wildcard stands for
	route   *route
	arrived time.Time

	caller
	freshened bool

	load
	body []byte // nil until it is read

	// badParam is the first parameter that could not be read. It spares
	// handlers a check for each: they read them all, then look here.
	badParam error
}

func invalid(format string, args ...any) error { return errkind.New(errkind.Invalid, format, args...) }

func notFound(kind string) error { return errkind.New(errkind.NotFound, "%s not found", kind) }

// namespace may be api.AllNamespaces.
func (r *request) namespace() string {
	return cmp.Or(r.query.Get("namespace"), structs.DefaultNamespace)
}

// scope returns the namespaces that the request asks about and may see.
func (r *request) scope() state.Scope {
	return state.Scope{Namespace: r.namespace(), Admits: r.mayActIn}
}

// inNamespace returns a test for the namespaces that the request asks about and may see.
func (r *request) inNamespace() func(string) bool {
	wanted := r.namespace()
	return func(namespace string) bool {
		return (namespace == wanted || wanted == api.AllNamespaces) && r.mayActIn(namespace)
	}
}

// asksAbout reports whether the query's namespace is the given one, or all.
func (r *request) asksAbout(namespace string) bool {
	wanted := r.namespace()
	return namespace == wanted || wanted == api.AllNamespaces
}

// needOneNamespace is the error for namespace=* in a request about one thing.
func (r *request) needOneNamespace(noun string) error {
	return invalid("name the one namespace that %s %q is in, not %q", noun, r.id, api.AllNamespaces)
}

// setParam changes a parameter, also for the agent that the request goes on to.
func (r *request) setParam(name, value string) {
	r.query.Set(name, value)
	r.Request = r.Clone(r.Context())
	r.URL.RawQuery = r.query.Encode()
}

func (r *request) refuseParam(name, want string) {
	r.badParam = cmp.Or(r.badParam, invalid("parameter %s=%q is not %s", name, r.query.Get(name), want))
}

func (r *request) boolParam(name string, fallback bool) bool {
	text := r.query.Get(name)
	if text == "" {
		return fallback
	}
	value, err := strconv.ParseBool(text)
	if err != nil {
		r.refuseParam(name, "true or false")
	}
	return value
}

func (r *request) uintParam(name string, bits int) uint64 {
	value, err := strconv.ParseUint(cmp.Or(r.query.Get(name), "0"), 10, bits)
	if err != nil {
		r.refuseParam(name, fmt.Sprintf("a whole number from 0 to %d", ^uint64(0)>>(64-bits)))
	}
	return value
}

// checkSame refuses a body that is about something other than the path is.
func (r *request) checkSame(kind, inBody string) error {
	if r.id != "" && inBody != "" && inBody != r.id {
		return invalid("the path names %s %q, but the body has %q", kind, r.id, inBody)
	}
	return nil
}

// decodeNamed reads a body that has a name, which the path may give in its place.
func (r *request) decodeNamed(noun string, body any, name *string) error {
	if err := r.decode(body); err != nil {
		return err
	}
	*name = cmp.Or(*name, r.id)
	return r.checkSame(noun, *name)
}

// missing is the error for a path whose UUID names nothing.
func (r *request) missing(kind string) error {
	if !uuid.Valid(r.id) {
		return invalid("%q is not a whole %s ID: find that by listing with ?prefix=", r.id, kind)
	}
	return notFound(kind)
}
