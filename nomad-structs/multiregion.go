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

func (m *Multiregion) validate(v *validator) {
	if m.Strategy != nil {
		atLeast(v, &m.Strategy.MaxParallel, "max_parallel", 0)
		v.oneOf(&m.Strategy.OnFailure, "on_failure", "", "fail_all", "fail_local")
	}
	names := nameSet{}
	for _, region := range m.Regions {
		atLeast(v, region.Count, "count", 0)
		if names.repeats(region.Name) {
			v.reportf(region, "the region %q is listed twice: remove one", region.Name)
		}
	}
}
