package httpapi

import (
	"strings"
	"testing"

	"github.com/shoenig/test/must"
)

func TestNoRouteHidesAnother(t *testing.T) {
	routes := allRoutes()
	router := newRouter(routes)
	for i, route := range routes {
		resource, _ := router.find(strings.NewReplacer(oneSegment, "x", anySegments, "x/y").Replace(route.pattern))
		must.NotNil(t, resource, must.Sprint(route.pattern))
		must.True(t, resource.route(route.method) == &routes[i], must.Sprint(route.method, " ", route.pattern))
	}
}
