package rpc

import (
	"net/netip"

	structs "github.com/berth-scheduler/berth/nomad-structs"
)

//go:generate go tool msgp -file services.go -o services_gen.go -io=false -tests=false

//msgp:binappend netip.Addr

var (
	// ReportServices replaces the registrations of some of a node's allocations.
	ReportServices = newMethod[ServicesRequest, ServicesReceipt]("Node.ReportServices")
	// LookupService serves a node's DNS listener. Any server answers it, from its own state.
	LookupService = newMethod[LookupRequest, Instances]("Node.LookupService")
)

// ServicesRequest carries the services of some of a node's allocations.
type ServicesRequest struct {
	Credentials Credentials
	Reports     []structs.ServiceReport
}

// ServicesReceipt lists the allocations whose services must be reported again,
// because the servers have yet to hear that they outlasted their node's silence.
type ServicesReceipt struct{ Premature []string }

// LookupRequest names a service, in upper or lower case.
type LookupRequest struct {
	Credentials     Credentials
	Namespace, Name string
}

// Instances are a service's registrations, healthy or not, without their Meta.
type Instances struct {
	Services []*structs.ServiceRegistration
	Virtual  []netip.Addr `msg:",omitempty"`
}
