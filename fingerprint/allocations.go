package fingerprint

// Allocations tells the probes which of the things that they find are the node's
// own doing. It speaks of allocations that are not released. Any field may be nil.
type Allocations struct {
	// Owns reports whether an ID is an allocation's. It must be true from before the
	// allocation's network is set up until after it is torn down, or its lease counts as foreign.
	Owns func(id string) bool
	// UsesNetwork reports whether an allocation has a network mode.
	UsesNetwork func(mode string) bool
	// AwaitsLease reports whether a dhcp network, whose file config stands for, has yet to give its first lease.
	AwaitsLease func(mode, config string, inUse bool) bool
	// HostPorts returns the ports of the allocations on the host's network.
	HostPorts func() map[int]bool
	// Runs returns the IDs of the tasks' current runs.
	Runs func() []string
}

func (a Allocations) withDefaults() Allocations {
	never := func(string) bool { return false }
	if a.Owns == nil {
		a.Owns = never
	}
	if a.UsesNetwork == nil {
		a.UsesNetwork = never
	}
	if a.AwaitsLease == nil {
		a.AwaitsLease = func(string, string, bool) bool { return false }
	}
	if a.HostPorts == nil {
		a.HostPorts = func() map[int]bool { return nil }
	}
	if a.Runs == nil {
		a.Runs = func() []string { return nil }
	}
	return a
}
