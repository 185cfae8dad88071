package jobcheck

import (
	"cmp"
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"

	structs "github.com/berth-scheduler/berth/nomad-structs"
)

const noConsul = " has no effect: Berth does not use Consul"

// services warns once for the job of services that were meant for Consul.
func (r *review) services() {
	warned := false
	for _, group := range r.job.TaskGroups {
		r.consul(group.Consul)
		for _, task := range group.Tasks {
			r.consul(task.Consul)
		}
		for task, service := range group.AllServices() {
			if service.Provider == "consul" && service.Connect == nil && !warned {
				r.warn(service, `services whose provider is unset or "consul" go to Berth's own registry, not to Consul: `+
					`set provider = "nomad" to say so`)
				warned = true
			}
			r.service(group, task, service)
		}
	}
}

// consul passes over the empty block that Nomad's tools add.
func (r *review) consul(block *structs.Consul) {
	if block != nil && (block.Namespace != "" || block.Partition != "" || !isDefaultCluster(block.Cluster)) {
		r.warn(block, `the "consul" block`+noConsul)
	}
}

func isDefaultCluster(name string) bool { return name == "" || name == "default" }

func (r *review) service(group *structs.TaskGroup, task *structs.Task, s *structs.Service) {
	if s.Connect != nil {
		r.connect(group, s)
	}
	r.refuseIf(s.Kind != "", &s.Kind, `the "kind" setting marks a proxy or gateway of Consul, which Berth does not use: remove it`)
	r.warnIf(!isDefaultCluster(s.Cluster), &s.Cluster, `the "cluster" setting`+noConsul)
	r.warnIf(s.EnableTagOverride, &s.EnableTagOverride, `the "enable_tag_override" setting`+noConsul)
	r.warnIf(len(s.TaggedAddresses) > 0, &s.TaggedAddresses, `the "tagged_addresses" block`+noConsul)
	r.warnIf(s.Identity != nil, s.Identity, `a service's "identity" block`+noConsul)
	if w := s.Weights; w != nil && (min(w.Passing, w.Warning) < 0 || max(w.Passing, w.Warning) > math.MaxUint16) {
		r.refuse(w, "a weight must be from 1 to 65535")
	}
	if s.Address != "" && s.AddressMode != "auto" {
		r.refuse(&s.Address, `"address" needs address_mode = "auto": remove one of them`)
	}
	r.endpoint(group, task, &s.AddressMode, &s.PortLabel)
	for _, check := range s.Checks {
		r.check(group, task, s, check)
	}
}

func (r *review) warnIf(applies bool, field any, message string) {
	if applies {
		r.warn(field, message)
	}
}

func (r *review) refuseIf(applies bool, field any, message string) {
	if applies {
		r.refuse(field, message)
	}
}

// endpoint refuses an address or a port that no node could find. task may be nil.
func (r *review) endpoint(group *structs.TaskGroup, task *structs.Task, mode, label *string) {
	networks := group.Networks
	switch {
	case group.HasOwnNetwork():
	case strings.HasPrefix(*mode, "alloc"):
		r.refuse(mode, fmt.Sprintf(`address_mode = %q needs a group with an address of its own: `+
			`use the network mode "bridge", "cni/<name>" or "eni", or remove it`, *mode))
	case *mode == "driver" && task == nil:
		r.refuse(mode, `address_mode = "driver" needs a task: move the service into one`)
	}
	if task != nil {
		networks = slices.Concat(networks, task.Resources.Networks)
	}
	if _, err := strconv.ParseUint(cmp.Or(*label, "0"), 10, 16); err == nil || strings.Contains(*label, "${") {
		return
	}
	if slices.ContainsFunc(networks, func(network *structs.NetworkResource) bool { return hasPort(network, *label) }) {
		return
	}
	r.refuse(label, fmt.Sprintf("group %q has no port %q: "+
		"add it to the group's network block, or give a number up to 65535", group.Name, *label))
}

func (r *review) check(group *structs.TaskGroup, task *structs.Task, s *structs.Service, c *structs.ServiceCheck) {
	r.warnIf(c.Expose && s.Connect == nil, &c.Expose, `the "expose" setting has no effect without a "connect" block`)
	r.warnIf(c.Advertise != "", &c.Advertise, `the "advertise" setting`+noConsul)
	if c.TaskName != "" && group.LookupTask(c.TaskName) == nil {
		r.refuse(&c.TaskName, fmt.Sprintf("the check names task %q, which group %q does not have", c.TaskName, group.Name))
	}
	switch kind := strings.ToLower(c.Type); {
	case kind == "script" && task == nil && s.TaskName == "" && c.TaskName == "":
		r.refuse(c, `a script check of the group runs inside a task: name one with task = "..."`)
	case kind == "script":
	case c.PortLabel == "" && s.PortLabel == "":
		r.refuse(c, fmt.Sprintf("a check of type %q needs a port: give the check or its service one", kind))
	case kind == "http" && !mayBeHTTP(c.Protocol):
		r.refuse(&c.Protocol, fmt.Sprintf(`protocol must be "http" or "https", not %q`, c.Protocol))
	case kind == "http" && strings.Contains(strings.SplitN(c.Path, "?", 2)[0], "://"):
		r.refuse(&c.Path, `path must be relative to the service's address, such as "/health"`)
	default:
		r.endpoint(group, task, &c.AddressMode, &c.PortLabel)
	}
}

func mayBeHTTP(protocol string) bool {
	return slices.Contains([]string{"", "http", "https"}, strings.ToLower(protocol)) || strings.Contains(protocol, "${")
}
