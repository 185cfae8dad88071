package httpapi

import (
	"net/http"
	"net/url"
	"slices"
	"strings"
)

// router finds the route of a request. net/http's own cannot: a job ID may hold
// slashes and dots and still be followed by more path, as in job/a/b/summary.
type router []resource

// resource is one pattern with its routes by method.
type resource struct {
	before, after string // the pattern on either side of its wildcard
	wildcard      string
	routes        map[string]*route
}

// The wildcards of a pattern. The first stands for one path segment.
const (
	oneSegment  = "{id}"
	anySegments = "{id...}"
)

func newRouter(routes []route) router {
	var resources router
	position := map[string]int{}
	for i := range routes {
		route := &routes[i]
		if _, seen := position[route.pattern]; !seen {
			position[route.pattern] = len(resources)
			resources = append(resources, newResource(route.pattern))
		}
		resources[position[route.pattern]].routes[route.method] = route
	}
	exactFirst := func(a, b resource) int { return min(len(a.wildcard), 1) - min(len(b.wildcard), 1) }
	slices.SortStableFunc(resources, exactFirst)
	return resources
}

func newResource(pattern string) resource {
	for _, wildcard := range []string{oneSegment, anySegments} {
		if before, after, ok := strings.Cut(pattern, wildcard); ok {
			return resource{before: before, after: after, wildcard: wildcard, routes: map[string]*route{}}
		}
	}
	return resource{before: pattern, routes: map[string]*route{}}
}

// find returns the first resource that matches an escaped path, or nil, and
// the text that its wildcard stands for.
func (rs router) find(path string) (*resource, string) {
	for i := range rs {
		if id, ok := rs[i].match(path); ok {
			return &rs[i], id
		}
	}
	return nil, ""
}

func (r *resource) match(path string) (string, bool) {
	if r.wildcard == "" {
		return "", path == r.before
	}
	rest, starts := strings.CutPrefix(path, r.before)
	escaped, ends := strings.CutSuffix(rest, r.after)
	if !starts || !ends || escaped == "" || r.wildcard == oneSegment && strings.Contains(escaped, "/") {
		return "", false
	}
	id, err := url.PathUnescape(escaped)
	return id, err == nil
}

// route returns the route for a method, or nil. As in Nomad, POST means PUT.
func (r *resource) route(method string) *route {
	switch method {
	case http.MethodPost:
		method = http.MethodPut
	case http.MethodHead:
		method = http.MethodGet
	}
	return r.routes[method]
}

// allowed returns the value of an Allow header.
func (r *resource) allowed() string {
	methods := []string{http.MethodGet, http.MethodPut, http.MethodPost, http.MethodDelete}
	return strings.Join(slices.DeleteFunc(methods, func(method string) bool { return r.route(method) == nil }), ", ")
}
