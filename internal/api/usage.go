package api

// AllocUsage is the answer of /v1/client/allocation/:id/stats.
type AllocUsage struct {
	ResourceUsage ResourceUsage
	Tasks         map[string]*TaskUsage
	// PolicyDrops is absent while no network policy is enforced for the allocation.
	PolicyDrops *PolicyDrops `json:",omitempty"`
	Timestamp   int64
}

// PolicyDrops counts the packets that were dropped on the allocation's node: of calls to it, and of its own calls.
type PolicyDrops struct{ Ingress, Egress uint64 }

// TaskUsage is what a running task uses, as a whole and by process.
type TaskUsage struct {
	ResourceUsage ResourceUsage
	Pids          map[string]ResourceUsage
	Timestamp     int64
}

// ResourceUsage is what a process, a task or an allocation uses.
type ResourceUsage struct {
	Memory MemoryUsage `json:"MemoryStats"`
	CPU    CPUUsage    `json:"CpuStats"`
}

// MemoryUsage is in bytes. Measured names the figures that are known.
type MemoryUsage struct {
	RSS, Cache, Swap, Usage, MaxUsage uint64
	Measured                          []string
}

// CPUUsage is in percent of one core, but for TotalTicks, which is in MHz.
type CPUUsage struct {
	SystemMode, UserMode, Percent, TotalTicks float64
	ThrottledPeriods                          uint64
	ThrottledTime                             uint64 // nanoseconds
	Measured                                  []string
}
