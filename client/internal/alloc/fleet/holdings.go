package fleet

import (
	"iter"
	"slices"

	"github.com/berth-scheduler/berth/client/internal/alloc/runner"
	"github.com/berth-scheduler/berth/fingerprint"
	structs "github.com/berth-scheduler/berth/nomad-structs"
)

// Allocations returns what the fingerprint needs to know of the fleet.
func (f *Fleet) Allocations() fingerprint.Allocations {
	return fingerprint.Allocations{Owns: f.Owns, UsesNetwork: f.usesNetwork, HostPorts: f.hostPorts, Runs: f.runIDs}
}

// unreleased holds the fleet's lock while it is iterated.
func (f *Fleet) unreleased() iter.Seq[runner.Status] {
	return func(yield func(runner.Status) bool) {
		f.mu.Lock()
		defer f.mu.Unlock()
		for _, r := range f.runners {
			if status := r.Status(); !status.Report.Vacated && !yield(status) {
				return
			}
		}
	}
}

func (f *Fleet) usesNetwork(mode string) bool {
	for status := range f.unreleased() {
		if slices.ContainsFunc(status.Group.Networks, func(n *structs.NetworkResource) bool { return n.Mode == mode }) {
			return true
		}
	}
	return false
}

// hostPorts leaves out mapped ports: an allocation with a namespace has no socket on the host.
func (f *Fleet) hostPorts() map[int]bool {
	isolated := func(n *structs.NetworkResource) bool { return n.Mode != "" && n.Mode != structs.NetworkModeHost }
	ports := map[int]bool{}
	for status := range f.unreleased() {
		if slices.ContainsFunc(status.Group.Networks, isolated) {
			continue
		}
		for _, port := range status.Alloc.Ports {
			ports[port.Value] = true
		}
	}
	return ports
}

func (f *Fleet) runIDs() []string {
	var ids []string
	for status := range f.unreleased() {
		for _, run := range status.Runs {
			ids = append(ids, run.ID)
		}
	}
	return ids
}
