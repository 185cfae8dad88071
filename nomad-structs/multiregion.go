package structs

// Multiregion runs one job in several regions.
type Multiregion struct {
	Strategy *MultiregionStrategy `hcl:"strategy,block"`
	Regions  []*MultiregionRegion `hcl:"region,block"`
}

// MultiregionStrategy says how a change moves from region to region.
type MultiregionStrategy struct {
	MaxParallel int    `hcl:"max_parallel"`
	OnFailure   string `hcl:"on_failure"`
}

// MultiregionRegion is what differs in one region.
type MultiregionRegion struct {
	Name        string            `hcl:"name,label"`
	Count       *int              `hcl:"count"`
	Datacenters []string          `hcl:"datacenters"`
	NodePool    string            `hcl:"node_pool"`
	Meta        map[string]string `hcl:"meta,block"`
}
