package jobcheck

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/berth-scheduler/berth/internal/base/suggest"
	"github.com/berth-scheduler/berth/internal/spec/driver/dockerconf"
	structs "github.com/berth-scheduler/berth/nomad-structs"
)

func (r *review) dockerTask(task *structs.Task) {
	block := &task.Config
	config, problems := dockerconf.Check(*block)
	for _, problem := range problems {
		r.refuseKey(block, problem.Key, problem.Message)
	}
	if len(problems) > 0 {
		return
	}
	if slices.Contains(dockerconf.Passwords(task), dockerconf.Redacted) {
		r.refuseKey(block, "auth", "the password is "+dockerconf.Redacted+", so the job comes from a view that hides it: "+
			"write the password in, or run `berth job inspect` with a token that may submit the job")
	}
	if config.ContainerExistsAttempts != 0 {
		r.warn(block, "container_exists_attempts has no effect: Berth removes the task's earlier container itself")
	}
	i := slices.IndexFunc(r.job.TaskGroups, func(g *structs.TaskGroup) bool { return slices.Contains(g.Tasks, task) })
	networks := r.job.TaskGroups[i].Networks
	ports := portsByLabel(slices.Concat(networks, task.Resources.Networks))
	for _, label := range slices.Sorted(maps.Keys(config.PortMap)) {
		if _, ok := ports[label]; !ok {
			r.warn(block, fmt.Sprintf("port_map has no effect for %q: there is no port of that name", label))
		}
	}
	if len(networks) > 0 && networks[0].Mode != structs.NetworkModeHost {
		if config.NetworkMode == "" {
			r.dockerInNamespace(block, config, networks[0].Mode, ports)
			return
		}
		r.warn(block, fmt.Sprintf("network_mode keeps the container out of the group's %q network and its ports: remove one of the two", networks[0].Mode))
	}
	for _, label := range unknownPorts(config, ports) {
		remedy := fmt.Sprintf("add port %q {} to the group's network block", label)
		if meant := suggest.Closest(label, slices.Sorted(maps.Keys(ports))); meant != "" {
			remedy = fmt.Sprintf("did you mean %q?", meant)
		}
		r.refuseKey(block, "ports", fmt.Sprintf("there is no port %q to publish: %s", label, remedy))
	}
}

func portsByLabel(networks []*structs.NetworkResource) map[string]structs.Port {
	ports := map[string]structs.Port{}
	for _, network := range networks {
		for _, port := range slices.Concat(network.ReservedPorts, network.DynamicPorts) {
			ports[port.Label] = port
		}
	}
	return ports
}

func unknownPorts(config *dockerconf.Task, ports map[string]structs.Port) []string {
	return slices.DeleteFunc(slices.Clone(config.Ports), func(label string) bool {
		_, known := ports[label]
		return known || strings.Contains(label, "${")
	})
}

// dockerInNamespace checks a container in its group's network namespace, where the group maps the ports.
func (r *review) dockerInNamespace(block *map[string]any, config *dockerconf.Task, mode string, ports map[string]structs.Port) {
	for _, label := range unknownPorts(config, ports) {
		r.warn(block, fmt.Sprintf("ports has no effect for %q: there is no port of that name", label))
	}
	for _, label := range slices.Sorted(maps.Keys(config.PortMap)) {
		if port, ok := ports[label]; ok && int(config.PortMap[label]) != cmp.Or(max(port.To, 0), port.Value) {
			r.refuseKey(block, "port_map", fmt.Sprintf(`port_map cannot map a port into a %q network: set "to" in the group's port %q`, mode, label))
		}
	}
	if len(config.MACAddress) > 0 {
		r.refuseKey(block, "mac_address", fmt.Sprintf("mac_address cannot be set in a %q network, whose interface the tasks share: remove it", mode))
	}
}
