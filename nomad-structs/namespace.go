package structs

// Namespace keeps one set of jobs apart from the others.
type Namespace struct {
	Name                  string
	Description           string
	Meta                  map[string]string
	Capabilities          *NamespaceCapabilities          `msg:",omitempty" level:"2"`
	NodePoolConfiguration *NamespaceNodePoolConfiguration `msg:",omitempty" level:"2"`
	CreateIndex           uint64
	ModifyIndex           uint64
}

// NamespaceCapabilities limits a namespace's jobs. An empty Enabled list enables all, and Disabled outranks it.
type NamespaceCapabilities struct {
	EnabledTaskDrivers   []string `hcl:"enabled_task_drivers,optional"`
	DisabledTaskDrivers  []string `hcl:"disabled_task_drivers,optional"`
	EnabledNetworkModes  []string `hcl:"enabled_network_modes,optional"`
	DisabledNetworkModes []string `hcl:"disabled_network_modes,optional"`
}

// NamespaceNodePoolConfiguration says where a namespace's jobs run. In the lists, * stands for any text.
type NamespaceNodePoolConfiguration struct {
	// Default is the pool of a job that names none. It is always allowed.
	Default string `hcl:"default,optional"`
	// Allowed allows all if it is nil, and only Default if it is empty.
	Allowed []string `hcl:"allowed,optional" msg:",allownil"`
	Denied  []string `hcl:"denied,optional"`
}

// DefaultPool returns the node pool of a job that names none. n may be nil.
func (n *Namespace) DefaultPool() string {
	if n == nil || n.NodePoolConfiguration == nil || n.NodePoolConfiguration.Default == "" {
		return DefaultNodePool
	}
	return n.NodePoolConfiguration.Default
}
