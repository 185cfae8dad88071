package fingerprint

import (
	"slices"

	structs "github.com/berth-scheduler/berth/nomad-structs"
)

// logNetworks tells the operator what became of the node's networks. At the
// start, old is nil.
func (w *Watcher) logNetworks(old, node *structs.Node) {
	if old == nil {
		old = &structs.Node{}
	}
	for _, network := range node.NodeResources.Networks {
		was := old.Network(network.Mode)
		switch {
		case network.Mode == structs.NetworkModeHost, was != nil && was.Problem == network.Problem:
		case network.Problem != "":
			w.log.Warn("network is not ready", "mode", network.Mode, "problem", network.Problem)
		default:
			w.log.Info("network is ready", "mode", network.Mode)
		}
	}
	for _, network := range old.NodeResources.Networks {
		if node.Network(network.Mode) == nil {
			w.log.Info("network is gone", "mode", network.Mode)
		}
	}
	for _, fault := range node.NetworkFaults {
		if !slices.Contains(old.NetworkFaults, fault) {
			w.log.Warn("CNI file is not used", "file", fault.File, "problem", fault.Problem)
		}
	}
}
