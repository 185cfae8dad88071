package httpapi

import (
	"testing"

	"github.com/berth-scheduler/berth/internal/testenv/surface"
)

func TestSurfaceOnlyGrows(t *testing.T) {
	var served []string
	for _, route := range allRoutes() {
		served = append(served, route.pattern+" "+route.method)
	}
	surface.Check(t, "testdata/routes.txt", served)
}
