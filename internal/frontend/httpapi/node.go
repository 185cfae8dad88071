package httpapi

import (
	"time"

	"github.com/berth-scheduler/berth/internal/api"
	"github.com/berth-scheduler/berth/internal/feature"
	"github.com/berth-scheduler/berth/internal/resource/ledger"
	"github.com/berth-scheduler/berth/internal/server/state"
	structs "github.com/berth-scheduler/berth/nomad-structs"
)

func (h *handler) listNodes(r *request) error {
	snapshot, nodes, err := readList(h, r, state.NodesTopic, r.nodes)
	if err != nil {
		return err
	}
	return replyNodes(r, snapshot, nodes, nil)
}

func (r *request) nodes(snapshot *state.Snapshot) source[*structs.Node] {
	return seeking(snapshot.NodesByID(r.query.Get("prefix")))
}

func replyNodes(r *request, snapshot *state.Snapshot, nodes source[*structs.Node], keep func(*structs.Node) bool) error {
	withResources := r.boolParam("resources", false)
	withOS := r.boolParam("os", false)
	page, err := listing[*structs.Node]{
		position: func(node *structs.Node) position { return position{ID: node.ID} },
		keep:     keep,
		brief:    func(node *structs.Node) any { return nodeStub(node) },
		forms: []func(*structs.Node) any{
			func(node *structs.Node) any { return showNode(snapshot, node) },
			func(node *structs.Node) any { return nodeStub(node) },
		},
	}.page(r, nodes)
	if err != nil {
		return err
	}
	return replyList(r, page, func(node *structs.Node) *api.NodeStub {
		stub := nodeStub(node)
		if withOS {
			stub.Attributes = map[string]string{"os.name": node.Attributes["os.name"]}
		}
		if withResources {
			stub.NodeResources = nodeResources(snapshot, node)
			stub.ReservedResources = &node.ReservedResources
		}
		return stub
	})
}

// node reads the node that the request's path names.
func (h *handler) node(r *request) (*state.Snapshot, *structs.Node, error) {
	snapshot, err := h.read(r, state.NodeTopic(r.id))
	if err != nil {
		return nil, nil, err
	}
	node := snapshot.Node(r.id)
	if node == nil {
		return nil, nil, r.missing("node")
	}
	return snapshot, node, nil
}

func (h *handler) readNode(r *request) error {
	snapshot, node, err := h.node(r)
	if err != nil {
		return err
	}
	shown := showNode(snapshot, node)
	shown.AddressConflicts = addressConflicts(snapshot, node, "")
	if shown.DrainStrategy != nil {
		shown.DrainStrategy.Holds = r.drainHolds(snapshot, node)
	}
	return r.reply(shown)
}

func (h *handler) setNodeEligibility(r *request) error {
	var body api.NodeEligibilityRequest
	if err := r.decode(&body); err != nil {
		return err
	}
	if err := r.checkSame("node", body.NodeID); err != nil {
		return err
	}
	index, err := h.write(r, &state.SetEligibility{Time: time.Now().UnixNano(), NodeID: r.id, Eligibility: body.Eligibility})
	if err != nil {
		return err
	}
	setIndex(r.w, index)
	return r.reply(api.NodeUpdateResponse{NodeModifyIndex: index, Index: index})
}

func nodeStub(n *structs.Node) *api.NodeStub {
	return &api.NodeStub{
		ID: n.ID, Name: n.Name, Address: n.Attributes["unique.network.ip-address"],
		Datacenter: n.Datacenter, Zone: n.Zone, NodePool: n.NodePool, NodeClass: n.NodeClass,
		Drain: n.Draining(), LastDrain: lastDrain(n),
		Managed: n.Managed, Version: n.Attributes["nomad.version"], Drivers: n.Drivers, SchedulingEligibility: n.SchedulingEligibility,
		Status: n.Status, StatusDescription: n.StatusDescription, CreateIndex: n.CreateIndex, ModifyIndex: n.ModifyIndex,
		CIDRs: n.CIDRs, CIDRNotAvailable: n.CIDRNotAvailable,
	}
}

func showTunnel(snapshot *state.Snapshot, n *structs.Node) *api.NodeTunnel {
	tunnels, record := snapshot.Tunnels(), snapshot.NodeRecord(n.ID)
	if len(tunnels.Generations) == 0 || record == nil {
		return nil
	}
	report := record.TunnelReport()
	shown := &api.NodeTunnel{
		Backend: snapshot.ClusterNetwork().Backend, Encrypted: tunnels.Encrypted(), Userspace: report.Userspace,
		Changing: tunnels.Changing(), Hold: snapshot.TunnelHold(record, time.Now()),
	}
	for _, generation := range tunnels.Generations {
		if key, found := report.Ends.Key(generation); found {
			shown.PublicKey = key.String()
		}
	}
	return shown
}

func showNode(snapshot *state.Snapshot, n *structs.Node) *api.Node {
	shown := &api.Node{
		ID: n.ID, Name: n.Name, Datacenter: n.Datacenter, Zone: n.Zone, NodePool: n.NodePool,
		NodeClass: n.NodeClass, NodeMaxAllocs: n.NodeMaxAllocs,
		Drain: n.Draining(), DrainStrategy: drainStrategy(n), LastDrain: lastDrain(n),
		FeatureLevel: max(n.FeatureLevel, feature.First), Attributes: n.Attributes, Meta: n.Meta, Drivers: n.Drivers,
		NodeResources: nodeResources(snapshot, n), ReservedResources: &n.ReservedResources, NetworkFaults: n.NetworkFaults,
		SchedulingEligibility: n.SchedulingEligibility, Status: n.Status, StatusDescription: n.StatusDescription,
		StatusUpdatedAt: n.StatusUpdatedAt, CreateIndex: n.CreateIndex, ModifyIndex: n.ModifyIndex,
		CIDRs: n.CIDRs, CIDRNotAvailable: n.CIDRNotAvailable,
	}
	shown.HostVolumes = n.HostVolumes
	shown.Tunnel = showTunnel(snapshot, n)
	shown.CSIControllerPlugins, shown.CSINodePlugins = showNodePlugins(snapshot, n)
	showAttachments(shown, snapshot, n)
	shown.Capacity = appendResources(nil, n, snapshot.Account(n.ID))
	for _, event := range n.Events {
		shown.Events = append(shown.Events, api.NodeEvent{
			Message: event.Message, Subsystem: event.Subsystem, Timestamp: time.Unix(0, event.Time).UTC(), CreateIndex: event.CreateIndex,
		})
	}
	return shown
}

func nodeResources(snapshot *state.Snapshot, node *structs.Node) *api.NodeResources {
	has, account := node.NodeResources, snapshot.Account(node.ID)
	shown := &api.NodeResources{
		Cpu: has.Cpu, Memory: has.Memory, Disk: has.Disk, NodeNetworks: has.NodeNetworks,
		MinDynamicPort: has.MinDynamicPort, MaxDynamicPort: has.MaxDynamicPort,
	}
	for _, n := range has.Networks {
		network := api.NodeNetwork{
			Mode: n.Mode, Device: n.Device, MBits: n.MBits, Source: n.Source, Ready: n.Problem == "", Problem: n.Problem,
			AddressesUsed: account.Used(ledger.Row{Kind: ledger.Addresses, Of: n.Mode}), AddressCapacity: n.Capacity(),
		}
		network.Pools = poolsServing(snapshot, node, n.Mode)
		network.SharedLink = n.SharedLink
		for _, set := range n.RangeSets {
			network.Ranges = append(network.Ranges, set.String())
		}
		if n.CIDR.IsValid() {
			network.CIDR = n.CIDR.String()
		}
		if n.IP.IsValid() {
			network.IP = n.IP.String()
		}
		shown.Networks = append(shown.Networks, network)
	}
	return shown
}
