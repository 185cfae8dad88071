package state

import (
	"fmt"
	"path"
	"slices"
	"strings"

	"github.com/berth-scheduler/berth/internal/base/errkind"
	structs "github.com/berth-scheduler/berth/nomad-structs"
)

// checkNamespaceRules refuses a job that asks for what its namespace is kept from.
func checkNamespaceRules(namespace *structs.Namespace, job *structs.Job) error {
	problem := capabilityProblem(namespace.Capabilities, job)
	if problem == "" && !AllowsPool(namespace, job.NodePool) {
		problem = fmt.Sprintf("node pool %q: remove node_pool to use %q, or name another", job.NodePool, namespace.DefaultPool())
	}
	if problem == "" {
		return nil
	}
	return errkind.New(errkind.Invalid, "namespace %q does not allow %s; `berth namespace status %[1]s` shows what it allows",
		namespace.Name, problem)
}

func capabilityProblem(may *structs.NamespaceCapabilities, job *structs.Job) string {
	if may == nil {
		return ""
	}
	forbidsMode := func(mode string) bool { return forbids(may.EnabledNetworkModes, may.DisabledNetworkModes, mode) }
	for _, group := range job.TaskGroups {
		if len(group.Networks) == 0 && forbidsMode(structs.NetworkModeHost) {
			return fmt.Sprintf(`network mode "host", which group %q has since it has no network block: add one with another mode`,
				group.Name)
		}
		for _, network := range group.Networks {
			if forbidsMode(network.Mode) {
				return fmt.Sprintf("network mode %q, which group %q has", network.Mode, group.Name)
			}
		}
		for _, task := range group.Tasks {
			if forbids(may.EnabledTaskDrivers, may.DisabledTaskDrivers, task.Driver) {
				return fmt.Sprintf("driver %q, which task %q uses", task.Driver, task.Name)
			}
			if mode := ownNetworkMode(task); mode != "" && forbidsMode(mode) {
				return fmt.Sprintf("network mode %q, which the network_mode of task %q counts as: remove that setting", mode, task.Name)
			}
		}
	}
	return ""
}

func forbids(enabled, disabled []string, name string) bool {
	return len(enabled) > 0 && !slices.Contains(enabled, name) || slices.Contains(disabled, name)
}

// ownNetworkMode returns the mode with which a container leaves its group's network, or "". Only its node knows
// where a variable or another container leads, and network policies do not see Docker's own networks, so those count as the host's.
func ownNetworkMode(task *structs.Task) string {
	setting := task.Config["network_mode"]
	switch name, isText := setting.(string); {
	case setting == nil, isText && name == "":
		return ""
	case name == "none":
		return structs.NetworkModeNone
	}
	return structs.NetworkModeHost
}

// AllowsPool reports whether a namespace's jobs may name a node pool.
func AllowsPool(namespace *structs.Namespace, pool string) bool {
	config := namespace.NodePoolConfiguration
	switch {
	case config == nil:
		return true
	case pool == structs.NodePoolAll && len(config.Denied) > 0: // it holds the denied pools' nodes
		return false
	case matchesPool(config.Denied, pool):
		return false
	case config.Allowed == nil, pool == namespace.DefaultPool():
		return true
	case pool == structs.NodePoolAll: // a pattern such as "a*" does not mean every node
		return slices.ContainsFunc(config.Allowed, func(pattern string) bool { return pattern == pool || strings.Trim(pattern, "*") == "" })
	}
	return matchesPool(config.Allowed, pool)
}

func matchesPool(patterns []string, pool string) bool {
	return slices.ContainsFunc(patterns, func(pattern string) bool {
		matches, _ := path.Match(pattern, pool) // the leader takes no special character but *
		return matches
	})
}
