package server

import (
	"cmp"
	"context"
	"reflect"
	"strings"
	"time"

	"github.com/berth-scheduler/berth/internal/base/errkind"
	"github.com/berth-scheduler/berth/internal/base/retry"
	"github.com/berth-scheduler/berth/internal/feature"
	"github.com/berth-scheduler/berth/internal/server/controller/tunnel"
	"github.com/berth-scheduler/berth/internal/server/state"
	structs "github.com/berth-scheduler/berth/nomad-structs"
)

// wantedNetwork returns this server's cluster_network, or nil. Without a backend, it keeps the stored one.
func (s *Server) wantedNetwork(snapshot *state.Snapshot) *structs.ClusterNetwork {
	if s.config.ClusterNetwork == nil {
		return nil
	}
	network := *s.config.ClusterNetwork
	if stored := snapshot.ClusterNetwork(); stored != nil {
		network.Backend = cmp.Or(network.Backend, stored.Backend)
	}
	network.Backend = cmp.Or(network.Backend, structs.ClusterBackendWireGuard)
	return &network
}

// storeClusterNetwork makes this server's cluster_network the cluster's. One
// that is refused leaves the cluster working with what it has.
func (s *Server) storeClusterNetwork(ctx context.Context) error {
	snapshot := s.store.Snapshot()
	network, stored := s.wantedNetwork(snapshot), snapshot.ClusterNetwork()
	if network == nil {
		return nil
	}
	if cause := whyNoWireGuard(snapshot); network.Backend == structs.ClusterBackendWireGuard && cause != "" {
		s.log.Warn("cannot give cluster_network the backend wireguard yet", "cause", cause)
		if stored == nil {
			return nil
		}
		network.Backend = stored.Backend
	}
	if reflect.DeepEqual(network, stored) {
		return nil
	}
	_, err := s.propose(ctx, &state.SetClusterNetwork{Time: time.Now().UnixNano(), Network: network})()
	if kind := errkind.KindOf(err); kind == errkind.Conflict || kind == errkind.Invalid {
		s.log.Error("cannot apply cluster_network; the stored one stays in force", "cause", err)
		return nil
	}
	return err
}

// whyNoWireGuard returns "" if the backend may become wireguard. Old clients do not keep it from following
// vxlan, whose tunnel stays until they are upgraded. Nothing would carry their traffic after the backend none.
func whyNoWireGuard(snapshot *state.Snapshot) string {
	if !snapshot.Has(feature.Encryption) {
		return "not all servers are upgraded and running"
	}
	var old []string
	if stored := snapshot.ClusterNetwork(); stored != nil && stored.Backend == structs.ClusterBackendNone {
		for node := range snapshot.Nodes("") {
			if node.FeatureLevel < feature.Encryption {
				old = append(old, node.Name)
			}
		}
	}
	if len(old) == 0 {
		return ""
	}
	return "upgrade or purge the nodes " + strings.Join(old, ", ")
}

// storeBackendOnceUpgraded stores the backend that storeClusterNetwork had to leave out at the start of the term.
func (s *Server) storeBackendOnceUpgraded(ctx context.Context) {
	snapshot := s.store.Snapshot()
	if wanted, stored := s.wantedNetwork(snapshot), snapshot.ClusterNetwork(); wanted == nil ||
		wanted.Backend != structs.ClusterBackendWireGuard || stored != nil && stored.Backend == wanted.Backend {
		return
	}
	for whyNoWireGuard(s.store.Snapshot()) != "" {
		if !retry.Sleep(ctx, time.Second) {
			return
		}
	}
	attempts := retry.Attempts{Log: s.log, Goal: "store the cluster network"}
	for err := s.storeClusterNetwork(ctx); err != nil && ctx.Err() == nil; err = s.storeClusterNetwork(ctx) {
		attempts.Wait(ctx, err)
	}
}

func (s *Server) keepTunnels(ctx context.Context) {
	tunnel.Run(ctx, s.log, s.store, s.config.TunnelKeyRotation, s.writeOnly)
}
