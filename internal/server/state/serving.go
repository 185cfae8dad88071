package state

import (
	"fmt"
	"iter"

	structs "github.com/berth-scheduler/berth/nomad-structs"
)

// whyNotServing says why an allocation that is meant to run does not serve now, or returns "".
// healthCheck is the setting of the update or migrate block that asks.
func whyNotServing(alloc *structs.Allocation, services iter.Seq[*structs.ServiceRegistration], healthCheck string) string {
	switch {
	case alloc.ClientStatus != structs.AllocClientRunning:
		return "is " + alloc.ClientStatus
	case alloc.HasPendingTask():
		return "has a task that is not running"
	case !alloc.Group().HeedsChecks(healthCheck):
		return ""
	}
	for service := range services {
		if service.Status == structs.ServiceCritical {
			return fmt.Sprintf("fails the checks of service %q", service.ServiceName)
		}
	}
	return ""
}
