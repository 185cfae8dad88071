package consent

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	structs "github.com/berth-scheduler/berth/nomad-structs"
)

// Task is as much of a task as bears on consent.
type Task struct {
	Name, Driver, AllocID string
	// User is as the job names it, and UID its number, if the node has looked that up.
	User, UID string
	Config    map[string]any
	// MountsVolumes is set for a CSI plugin that gets the node's devices and other allocations' volumes.
	MountsVolumes bool
}

// TaskOf describes a task whose references are as the job has them.
func TaskOf(task *structs.Task, allocID string) Task {
	plugin := task.CSIPluginConfig
	return Task{
		Name: task.Name, Driver: task.Driver, AllocID: allocID, User: task.User, Config: task.Config,
		MountsVolumes: plugin != nil && plugin.Type != "controller",
	}
}

// DriverNeeds are those of any task of a driver.
func DriverNeeds(driver string) []Need {
	what := fmt.Sprintf("the driver %q", driver)
	return []Need{{Setting: allowedDrivers, What: what, Value: driver}, {Setting: deniedDrivers, What: what, Value: driver}}
}

// AllowsCNIArg reports whether jobs may pass one of the guarded arguments.
func (a Attributes) AllowsCNIArg(key string) bool {
	return a.permit(&Need{Setting: cniArgs, New: true, Value: key})
}

// NetworkNeeds lists the CNI arguments with which a group could pass for another: by its
// hardware address, or by the names from which plugins such as Calico choose a policy.
func NetworkNeeds(group *structs.TaskGroup) (needs []Need) {
	for _, network := range group.Networks {
		usesCNI := network.Mode == structs.NetworkModeBridge || strings.HasPrefix(network.Mode, structs.NetworkModeCNIPrefix)
		if network.CNI == nil || !usesCNI {
			continue
		}
		for _, key := range slices.Sorted(maps.Keys(network.CNI.Args)) {
			if key == "MAC" || strings.HasPrefix(key, "K8S_") {
				needs = append(needs, Need{Setting: cniArgs, What: fmt.Sprintf("the CNI argument %.60q", key), New: true, Value: key})
			}
		}
	}
	return needs
}
