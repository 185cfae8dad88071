package runnable

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/berth-scheduler/berth/internal/dockerconf"
	"github.com/berth-scheduler/berth/internal/suggest"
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
	if config.ContainerExistsAttempts != 0 {
		r.warn(block, "container_exists_attempts has no effect: Berth removes the task's earlier container itself")
	}
	i := slices.IndexFunc(r.job.TaskGroups, func(g *structs.TaskGroup) bool { return slices.Contains(g.Tasks, task) })
	networks := r.job.TaskGroups[i].Networks
	labels := portLabels(slices.Concat(networks, task.Resources.Networks))
	r.dockerPorts(block, config.Ports, labels)
	for _, label := range slices.Sorted(maps.Keys(config.PortMap)) {
		if !slices.Contains(labels, label) {
			r.warn(block, fmt.Sprintf("port_map has no effect for %q: there is no port of that name", label))
		}
	}
	if len(networks) > 0 && networks[0].Mode != structs.NetworkModeHost {
		r.dockerInNamespace(block, config, networks[0].Mode)
	}
}

func portLabels(networks []*structs.NetworkResource) (labels []string) {
	for _, network := range networks {
		for _, port := range slices.Concat(network.ReservedPorts, network.DynamicPorts) {
			labels = append(labels, port.Label)
		}
	}
	return labels
}

func (r *review) dockerPorts(block *map[string]any, wanted, labels []string) {
	for _, label := range wanted {
		if slices.Contains(labels, label) || strings.Contains(label, "${") {
			continue
		}
		remedy := fmt.Sprintf("add port %q {} to the group's network block", label)
		if meant := suggest.Closest(label, labels); meant != "" {
			remedy = fmt.Sprintf("did you mean %q?", meant)
		}
		r.refuseKey(block, "ports", fmt.Sprintf("there is no port %q to publish: %s", label, remedy))
	}
}

// dockerInNamespace checks a container whose group has a network namespace.
func (r *review) dockerInNamespace(block *map[string]any, config *dockerconf.Task, mode string) {
	if config.NetworkMode != "" {
		r.warn(block, fmt.Sprintf("network_mode keeps the container out of the group's %q network and its ports: remove one of the two", mode))
		return
	}
	if len(config.PortMap) > 0 {
		r.refuseKey(block, "port_map", fmt.Sprintf(`port_map cannot map ports into a %q network: set "to" in the group's port block`, mode))
	}
	if len(config.MACAddress) > 0 {
		r.refuseKey(block, "mac_address", fmt.Sprintf("mac_address cannot be set in a %q network, whose interface the tasks share: remove it", mode))
	}
}
