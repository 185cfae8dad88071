package httpapi

import "github.com/berth-scheduler/berth/internal/auth/acl"

// Route is what tests outside the package may know of a row of the table.
type Route struct {
	Method, Pattern string
	Rule            string // "" for a row without one
	InNamespace     []acl.Capability
}

func Routes() (table []Route) {
	for _, route := range allRoutes() {
		table = append(table, Route{route.method, route.pattern, route.access.name, route.access.inNamespace})
	}
	return table
}

const (
	HeaderForwarded = headerForwarded
	HeaderMinIndex  = headerMinIndex
)
