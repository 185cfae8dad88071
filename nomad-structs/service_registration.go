package structs

import (
	"net/netip"
	"strings"
	"time"
)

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
	// Route is nil if the service names an address of its own, or its node is of feature level 1.
	Route *ServiceRoute `msg:",omitempty" json:"-" level:"2"`
}

// ServiceRoute has the ways to an instance, whichever of them it is registered by.
type ServiceRoute struct {
	// Own are the allocation's addresses on the service's network, whose mode is OwnMode. OwnPort is its port there.
	Own     []netip.Addr `msg:",omitempty"`
	OwnMode string       `msg:",omitempty"`
	OwnPort uint16       `msg:",omitempty"`
	// Host are the node's addresses on which HostPort leads to the service.
	Host     []netip.Addr `msg:",omitempty"`
	HostPort uint16       `msg:",omitempty"`
	// ShutdownDelay is how long the task runs on after the instance is withdrawn.
	ShutdownDelay time.Duration `msg:",omitempty"`
	// Connect is set if the service has a sidecar_service.
	Connect bool `msg:",omitempty"`
}

//msgp:ignore KnownService

// KnownService is what a look-up finds under a service's name.
type KnownService struct {
	Instances []*ServiceRegistration // healthy or not
	Virtual   []netip.Addr
}

// Exists reports whether a job declares the service, or it has an instance.
func (s KnownService) Exists() bool { return len(s.Instances)+len(s.Virtual) > 0 }

// ServiceReport is a node's whole account of one allocation's services. Each
// replaces the last. The servers fill in whose they are.
type ServiceReport struct {
	AllocID  string
	Services []ServiceRegistration
}

// ServiceIDPrefix returns what the IDs of an allocation's registrations start with.
func ServiceIDPrefix(allocID string) string { return "_nomad-task-" + allocID + "-" }

// NameIn returns the service's name without the references that only a name may have. task is empty for a group's service.
func (s *Service) NameIn(job, group, task string) string {
	if !strings.Contains(s.Name, "${") {
		return s.Name
	}
	return strings.NewReplacer("${JOB}", job, "${TASKGROUP}", group, "${TASK}", task,
		"${BASE}", strings.TrimSuffix(job+"-"+group+"-"+task, "-")).Replace(s.Name)
}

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
