package api

// ClusterCapacity answers GET /v1/capacity.
type ClusterCapacity struct {
	Zones []ZoneCapacity
	// Scarcest has what is in use of the zones' resources and the pools, the fullest first.
	Scarcest []Capacity
	// Nodes is one page of the Matching nodes that the query selects.
	Nodes    []NodeCapacity
	Matching int
}

// ZoneCapacity sums up a zone. Only its Schedulable nodes add to Resources.
type ZoneCapacity struct {
	Name        string // empty for the nodes without a zone
	Nodes       int
	Schedulable int
	Down        int
	Resources   []Capacity
}

// NodeCapacity is a node with those of its resources that have a known limit.
type NodeCapacity struct {
	ID                    string
	Name                  string
	Zone                  string
	Status                string
	SchedulingEligibility string
	Drain                 bool
	// NetworkProblems counts broken CNI files and networks that are not ready.
	NetworkProblems int
	Resources       []Capacity
}

// Capacity is how much of one resource is reserved.
type Capacity struct {
	// Resource is the name of one of the ledger's kinds.
	Resource string
	// Of is the network of addresses, or the plugin that has its own limit on slots.
	Of string `json:",omitempty"`
	// Pool is set for the addresses of a pool.
	Pool string `json:",omitempty"`
	// Range is set for the addresses that the CNI files on a shared link hand out.
	Range string `json:",omitempty"`
	// Zone is empty for a pool that serves every zone.
	Zone  string `json:",omitempty"`
	Used  int64
	Limit int64 // stops at math.MaxInt64
	// FullNodes counts the nodes that have none left.
	FullNodes int `json:",omitempty"`
}

// Share returns the part that is used. Whatever has a limit of zero is full.
func (c Capacity) Share() float64 {
	if c.Limit <= 0 {
		return 1
	}
	return float64(c.Used) / float64(c.Limit)
}
