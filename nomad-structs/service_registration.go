package structs

import "strings"

// Values of ServiceRegistration.Status and ServiceCheck.InitialStatus.
const (
	ServicePassing  = "passing"
	ServiceWarning  = "warning"
	ServiceCritical = "critical"
)

// ServiceRegistration is one instance of a service: where an allocation offers it.
type ServiceRegistration struct {
	ID          string
	ServiceName string
	Namespace   string
	NodeID      string
	NodeName    string
	NodeAddress string // on its default host network
	Datacenter  string
	JobID       string
	AllocID     string
	Tags        []string
	Meta        map[string]string
	Address     string // an IP address or a host name
	Port        int    // 0 for a service without one
	// Status is that of its worst check. It is critical too until its task runs.
	Status string
	// Weight is its share of the traffic at this Status.
	Weight      int
	CreateIndex uint64
	ModifyIndex uint64
}

// ServiceReport is a node's whole account of one allocation's services. Each
// replaces the last. The servers fill in whose they are.
type ServiceReport struct {
	AllocID  string
	Services []ServiceRegistration
}

// ServiceIDPrefix returns what the IDs of an allocation's registrations start with.
func ServiceIDPrefix(allocID string) string { return "_nomad-task-" + allocID + "-" }

// MayBeNamed reports whether interpolation can make name of the service's own.
func (s *Service) MayBeNamed(name string) bool {
	fixed := runtimeReference.Split(s.Name, -1)
	rest, ok := strings.CutPrefix(name, fixed[0])
	if !ok || len(fixed) == 1 {
		return name == s.Name
	}
	for _, part := range fixed[1 : len(fixed)-1] {
		_, rest, ok = strings.Cut(rest, part)
		if !ok {
			return false
		}
	}
	return strings.HasSuffix(rest, fixed[len(fixed)-1])
}
