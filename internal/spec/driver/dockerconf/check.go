package dockerconf

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/berth-scheduler/berth/internal/base/suggest"
	"github.com/berth-scheduler/berth/internal/spec/driver"
	structs "github.com/berth-scheduler/berth/nomad-structs"
)

// report collects the problems of a block that decodes.
type report []driver.Problem

func (r *report) refusef(key, format string, args ...any) {
	*r = append(*r, driver.Problem{Key: key, Message: fmt.Sprintf(format, args...)})
}

func (r *report) warnf(format string, args ...any) {
	*r = append(*r, driver.Problem{Message: fmt.Sprintf(format, args...), Warning: true})
}

func check(group *structs.TaskGroup, task *structs.Task) []driver.Problem {
	config, problems := schema.Check(task.Config)
	if len(problems) > 0 {
		return problems
	}
	var r report
	if config.CPUSetCPUs != "" && task.Resources.Cores > 0 {
		r.refusef("cpuset_cpus", "a task with cores runs on those that it is given: remove cpuset_cpus")
	}
	if config.ContainerExistsAttempts != 0 {
		r.warnf("container_exists_attempts has no effect: Berth removes the task's earlier container itself")
	}
	r.checkPorts(config, group.Networks, task)
	return r
}

func (r *report) checkPorts(config *Task, networks []*structs.NetworkResource, task *structs.Task) {
	ports := portsByLabel(slices.Concat(networks, task.Resources.Networks))
	for _, label := range slices.Sorted(maps.Keys(config.PortMap)) {
		if _, ok := ports[label]; !ok {
			r.warnf("port_map has no effect for %q: there is no port of that name", label)
		}
	}
	if len(networks) > 0 && networks[0].Mode != structs.NetworkModeHost {
		if config.NetworkMode == "" {
			r.checkInNamespace(config, networks[0].Mode, ports)
			return
		}
		r.warnf("network_mode keeps the container out of the group's %q network and its ports: remove one of the two", networks[0].Mode)
	}
	for _, label := range unknownPorts(config, ports) {
		remedy := fmt.Sprintf("add port %q {} to the group's network block", label)
		if meant := suggest.Closest(label, slices.Sorted(maps.Keys(ports))); meant != "" {
			remedy = fmt.Sprintf("did you mean %q?", meant)
		}
		r.refusef("ports", "there is no port %q to publish: %s", label, remedy)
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

func unknownPorts(config *Task, ports map[string]structs.Port) []string {
	return slices.DeleteFunc(slices.Clone(config.Ports), func(label string) bool {
		_, known := ports[label]
		return known || strings.Contains(label, "${")
	})
}

// checkInNamespace checks a container in its group's network namespace, where the group maps the ports.
func (r *report) checkInNamespace(config *Task, mode string, ports map[string]structs.Port) {
	for _, label := range unknownPorts(config, ports) {
		r.warnf("ports has no effect for %q: there is no port of that name", label)
	}
	for _, label := range slices.Sorted(maps.Keys(config.PortMap)) {
		if port, ok := ports[label]; ok && int(config.PortMap[label]) != cmp.Or(max(port.To, 0), port.Value) {
			r.refusef("port_map", `port_map cannot map a port into a %q network: set "to" in the group's port %q`, mode, label)
		}
	}
	if len(config.MACAddress) > 0 {
		r.refusef("mac_address", "mac_address cannot be set in a %q network, whose interface the tasks share: remove it", mode)
	}
}
