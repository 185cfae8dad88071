package jobcheck

import (
	"fmt"
	"maps"
	"net/netip"
	"regexp"
	"slices"
	"strings"

	structs "github.com/berth-scheduler/berth/nomad-structs"
)

func (r *review) networks(networks []*structs.NetworkResource) {
	for i, network := range networks {
		if slices.ContainsFunc(networks[:i], func(earlier *structs.NetworkResource) bool { return earlier.Mode == network.Mode }) {
			r.refuse(network, fmt.Sprintf(`two "network" blocks have the mode %q: merge them`, network.Mode))
		}
		if network.Mode == structs.NetworkModeENI && len(network.ReservedPorts) > 0 {
			r.warn(&network.ReservedPorts[0], `the host forwards no ports to an "eni" network, and a static one only keeps its replicas `+
				`on separate nodes: write "to" in place of "static"`)
		}
		if network.MBits != 0 {
			r.warn(&network.MBits, "mbits has no effect: to reserve and limit bandwidth, write a bandwidth block")
		}
		if network.CNI != nil {
			r.cniArgs(network)
		}
	}
}

func (r *review) cniArgs(network *structs.NetworkResource) {
	args, request := &network.CNI.Args, network.AddressRequest()
	for _, key := range slices.Sorted(maps.Keys(*args)) {
		var problem string
		switch name, ours := strings.CutPrefix(key, "berth."); {
		case !ours && network.Mode == structs.NetworkModeENI:
			r.warn(args, fmt.Sprintf(`the CNI argument %q has no effect in network mode "eni"`, key))
		case !ours, key == structs.ArgSticky && !request.Sticky:
		case key == structs.ArgSticky:
			problem = r.keptAddress(network, name, netip.Addr{})
		case key == structs.ArgAddress:
			problem = r.keptAddress(network, name, request.Fixed)
		case key == structs.ArgSecurityGroups:
			problem = eniList(network, request.SecurityGroups, securityGroupID, "the ID of a security group: write one such as sg-0a1b2c")
		case key == structs.ArgSubnets:
			const wanted = "the ID of a subnet or the name of a pool: write one such as subnet-0a1b2c"
			problem = eniList(network, request.Subnets, subnetOrPool, wanted)
		default:
			problem = fmt.Sprintf("the network setting %q (CNI argument %s)%s: remove it", name, key, notYet)
		}
		if problem != "" {
			r.refuseKey(args, key, problem)
		}
	}
	if len(*args) > 0 && (network.Mode == structs.NetworkModeHost || network.Mode == structs.NetworkModeNone) {
		r.warn(args, fmt.Sprintf("the CNI arguments have no effect in network mode %q", network.Mode))
	}
}

var (
	securityGroupID = regexp.MustCompile(`^sg-\w+$`)
	subnetOrPool    = regexp.MustCompile(`^\w[\w.-]*$`)
)

// eniList says what is wrong with one of the lists of an eni block, if anything.
func eniList(network *structs.NetworkResource, list []string, valid *regexp.Regexp, wanted string) string {
	if network.Mode != structs.NetworkModeENI {
		return fmt.Sprintf(`an "eni" block needs the network mode "eni", not %q: change the mode or remove it`, network.Mode)
	}
	for _, item := range list {
		if !valid.MatchString(item) {
			return fmt.Sprintf("%q is not %s", item, wanted)
		}
	}
	return ""
}

// keptAddress says what is wrong with the setting "address" or "sticky", if anything.
func (r *review) keptAddress(network *structs.NetworkResource, name string, address netip.Addr) string {
	switch {
	case !strings.HasPrefix(network.Mode, structs.NetworkModeCNIPrefix) && network.Mode != structs.NetworkModeENI:
		return fmt.Sprintf(`%q needs a "cni/<name>" network that a pool serves, or "eni", `+
			`not the mode %q: change the mode or remove it`, name, network.Mode)
	case r.job.Type == structs.JobTypeSystem || r.job.Type == structs.JobTypeSysBatch:
		return fmt.Sprintf("%q keeps an address for a replica, and a %s job has none: "+
			"remove it, or use a service or batch job", name, r.job.Type)
	case address.Zone() != "" || address.Is4In6() || address.IsUnspecified() || address.IsMulticast() || address.IsLoopback():
		return fmt.Sprintf("no pool can hold the address %s: write a plain unicast address, such as 10.60.0.10", address)
	}
	return ""
}

// taskNetworks checks the older form, which only ever reserves ports of the host.
func (r *review) taskNetworks(group *structs.TaskGroup, networks []*structs.NetworkResource) {
	const move = ": move the network block from resources to the group"
	r.networks(networks)
	for _, network := range networks {
		switch {
		case network.Mode == structs.NetworkModeENI: // Any other has been moved to the group.
			r.refuse(network, `the tasks of a group share one "eni" network, and this block disagrees with another: write one, in the group`)
		case network.Mode != structs.NetworkModeHost:
			r.refuse(&network.Mode, fmt.Sprintf("a task cannot have the network mode %q%s", network.Mode, move))
		case network.DNS != nil:
			r.refuse(network.DNS, `a task's network cannot have a "dns" block`+move)
		case len(group.Networks) > 0 && group.Networks[0].Mode != structs.NetworkModeHost &&
			len(network.ReservedPorts)+len(network.DynamicPorts) > 0:
			r.refuse(network, fmt.Sprintf("a task's own ports are not mapped into a %q network%s", group.Networks[0].Mode, move))
		}
	}
}
