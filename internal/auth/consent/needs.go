package consent

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/berth-scheduler/berth/internal/spec/driver/execspec"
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
	return []Need{{Setting: allowedDrivers, What: what, value: driver}, {Setting: deniedDrivers, What: what, value: driver}}
}

// Needs lists what the task asks of its node, beyond DriverNeeds. A config that its driver refuses is read as far as it goes.
func (t Task) Needs() []Need {
	needs := t.userNeeds()
	switch t.Driver {
	case execspec.Exec:
		return append(needs, execNeeds(t.Config)...)
	case docker:
		return append(needs, t.dockerNeeds()...)
	}
	return needs
}

func (t Task) userNeeds() (needs []Need) {
	name, _, _ := strings.Cut(t.User, ":")
	if t.Driver == execspec.Exec {
		name = cmp.Or(name, execspec.DefaultUser)
	}
	setting, known := userSettings[t.Driver]
	for _, value := range []string{name, t.UID} {
		if number, err := strconv.Atoi(value); err == nil {
			value = strconv.Itoa(number) // "00" is root too
		}
		if known && value != "" {
			needs = append(needs, Need{Setting: setting, What: fmt.Sprintf("the user %.60q", name), value: value})
		}
	}
	return needs
}

var execKeys = []string{"pid_mode", "ipc_mode", "cap_add"}

func execNeeds(block map[string]any) (needs []Need) {
	config, _ := execspec.Parse(execspec.Exec, block)
	for _, mode := range [][2]string{{"pid", config.PIDMode}, {"ipc", config.IPCMode}} {
		if mode[1] == execspec.ModeHost {
			needs = append(needs, Need{Setting: execHostModes, What: mode[0] + `_mode = "host"`, New: true, value: mode[0]})
		}
	}
	for _, name := range execspec.ExpandCapabilities(config.CapAdd) {
		if name != "" {
			needs = append(needs, Need{Setting: execCaps, What: fmt.Sprintf("the capability %.60q", name), value: name})
		}
	}
	return needs
}

// AllowsCNIArg reports whether jobs may pass one of the guarded arguments.
func (a Attributes) AllowsCNIArg(key string) bool {
	return a.permit(&Need{Setting: cniArgs, New: true, value: key})
}

// NetworkNeeds lists the CNI arguments with which a group could pass for another: by its
// hardware address, or by the names from which plugins such as Calico choose a policy.
func NetworkNeeds(group *structs.TaskGroup) (needs []Need) {
	for _, network := range group.Networks {
		if network.CNI == nil || network.Mode != structs.NetworkModeBridge && !strings.HasPrefix(network.Mode, structs.NetworkModeCNIPrefix) {
			continue
		}
		for _, key := range slices.Sorted(maps.Keys(network.CNI.Args)) {
			if key == "MAC" || strings.HasPrefix(key, "K8S_") {
				needs = append(needs, Need{Setting: cniArgs, What: fmt.Sprintf("the CNI argument %.60q", key), New: true, value: key})
			}
		}
	}
	return needs
}
