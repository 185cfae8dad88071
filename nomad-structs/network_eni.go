package structs

import (
	"cmp"
	"maps"
	"reflect"
	"slices"
)

// hoistENI moves the tasks' networks in mode eni to the group, whose tasks all
// share one such interface. One that disagrees with the group's is left, and refused.
func (g *TaskGroup) hoistENI() {
	isENI := func(n *NetworkResource) bool { return n.Mode == NetworkModeENI }
	for _, task := range g.Tasks {
		if task.Resources == nil || !slices.ContainsFunc(task.Resources.Networks, isENI) {
			continue
		}
		var kept []*NetworkResource
		for _, network := range task.Resources.Networks {
			switch i := slices.IndexFunc(g.Networks, isENI); {
			case isENI(network) && i < 0:
				g.Networks = append(g.Networks, network)
			case !isENI(network) || !g.Networks[i].absorb(network):
				kept = append(kept, network)
			}
		}
		task.Resources.Networks = kept
	}
}

// absorb adds another block's ports and settings, unless the two give one setting different values.
func (n *NetworkResource) absorb(other *NetworkResource) bool {
	args := map[string]string{}
	for _, cni := range []*CNIConfig{n.CNI, other.CNI} {
		if cni == nil {
			continue
		}
		for key, value := range cni.Args {
			if earlier, set := args[key]; set && earlier != value {
				return false
			}
		}
		maps.Copy(args, cni.Args)
	}
	if n.DNS != nil && other.DNS != nil && !reflect.DeepEqual(n.DNS, other.DNS) ||
		n.Bandwidth != nil && other.Bandwidth != nil && *n.Bandwidth != *other.Bandwidth ||
		other.Device+other.CIDR+other.IP != "" || other.Hostname != "" && other.Hostname != n.Hostname {
		return false
	}
	if n.DNS == nil {
		n.DNS = other.DNS
	}
	if len(args) > 0 {
		n.CNI = &CNIConfig{Args: args}
	}
	n.Bandwidth = cmp.Or(n.Bandwidth, other.Bandwidth)
	n.MBits += other.MBits
	n.ReservedPorts, n.DynamicPorts = append(n.ReservedPorts, other.ReservedPorts...), append(n.DynamicPorts, other.DynamicPorts...)
	return true
}
