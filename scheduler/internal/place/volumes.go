package place

import (
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/berth-scheduler/berth/internal/resource/ledger"
	structs "github.com/berth-scheduler/berth/nomad-structs"
	"github.com/berth-scheduler/berth/scheduler/internal/reconcile"
)

const hostVolume = "host"

func (a *Ask) addVolumes(group *structs.TaskGroup, needs *requirements) {
	if len(group.Volumes) == 0 {
		return
	}
	for _, name := range slices.Sorted(maps.Keys(group.Volumes)) {
		request := *group.Volumes[name]
		request.Name = name
		switch {
		case request.Type != hostVolume || request.PerAlloc:
			a.volumes = append(a.volumes, &request)
		case request.ReadOnly:
			needs.readVolumes = append(needs.readVolumes, request.Source)
		default:
			needs.writeVolumes = append(needs.writeVolumes, request.Source)
		}
	}
}

// Uses reports whether a change to a volume might help a replica. It errs towards yes.
func (a *Ask) Uses(namespace, id string) bool {
	mayName := func(r *structs.VolumeRequest) bool { return strings.HasPrefix(id, r.Source) }
	return namespace == a.namespace && slices.ContainsFunc(a.volumes, mayName)
}

func hasHostVolume(node *structs.Node, name string, writes bool) bool {
	volume, found := node.HostVolumes[name]
	return found && (!writes || !volume.ReadOnly)
}

func noHostVolume(name string, writes bool) cause {
	if writes {
		return cause{reason: structs.ReasonVolumeNotFound, subject: name, number: noWritableHostVolume}
	}
	return cause{reason: structs.ReasonVolumeNotFound, subject: name, number: noReadableHostVolume}
}

// volumeNeed is one replica's need of one volume.
type volumeNeed struct {
	claim  structs.AllocatedVolume
	volume *structs.CSIVolume // nil for a host volume
	// rivals have claims on it that may rule this one out, and the replica does not wait for them.
	rivals []*structs.Allocation
}

// addVolumes looks a replica's volumes up. It makes the demand impossible if one is of no use on any node.
func (g *Group) addVolumes(d *demand, replica *reconcile.Replica) {
	for _, request := range g.Ask.volumes {
		need := volumeNeed{claim: structs.AllocatedVolume{
			Name: request.Name, ID: request.Source, AccessMode: request.AccessMode,
			ReadOnly: request.ReadOnly || structs.ReaderOnly(request.AccessMode),
		}}
		if request.PerAlloc {
			need.claim.ID += "[" + strconv.Itoa(replica.Index) + "]"
		}
		if request.Type == hostVolume {
			d.volumes, d.kind = append(d.volumes, need), d.kind+need.claim.ID+";"
			continue
		}
		known := g.session.volume(need.claim.ID)
		need.volume = known.volume
		need.rivals = slices.DeleteFunc(known.holders.Rivals(&need.claim), func(holder *structs.Allocation) bool {
			return replica.Predecessor != nil && holder.ID == replica.Predecessor.ID
		})
		if impossible := g.volumeObstacle(&need, request); impossible.reason != "" {
			d.impossible = impossible
			return
		}
		d.volumes, d.kind = append(d.volumes, need), d.kind+known.reach
		if !known.holders.Empty() { // their nodes have the slot already, and may be the only ones allowed
			d.kind += need.claim.ID + ";"
		}
	}
}

func (g *Group) volumeObstacle(need *volumeNeed, request *structs.VolumeRequest) cause {
	volume := need.volume
	way := structs.CSIVolumeCapability{AccessMode: request.AccessMode, AttachmentMode: request.AttachmentMode}
	switch {
	case volume == nil:
		return cause{reason: structs.ReasonVolumeNotFound, subject: need.claim.ID, number: notRegistered}
	case volume.Deleting:
		return cause{reason: structs.ReasonVolumeNotFound, subject: volume.ID, number: beingDeleted}
	case len(volume.Capabilities) > 0 && !slices.Contains(volume.Capabilities, way):
		detail := way.AccessMode + " and " + way.AttachmentMode
		return cause{reason: structs.ReasonVolumeNotFound, subject: volume.ID, number: noSuchCapability, detail: detail}
	case volume.ControllerRequired && g.cluster.controllers[volume.PluginID] == 0:
		return cause{reason: structs.ReasonPluginNotReady, subject: volume.PluginID, detail: "has no healthy controller"}
	}
	return g.conflict(need, func(*structs.Allocation) bool { return true })
}

// conflict names a holder whose claim rules the need out.
func (g *Group) conflict(need *volumeNeed, onSameNode func(*structs.Allocation) bool) cause {
	for _, holder := range need.rivals {
		if !ledger.RulesOut(holder, &need.claim, onSameNode(holder)) {
			continue
		}
		if node := g.cluster.Node(holder.NodeID); node != nil && node.Status == structs.NodeStatusDown {
			return cause{reason: structs.ReasonHeldByLostNode, subject: need.claim.ID, number: ofVolume, detail: node.Name}
		}
		return cause{reason: structs.ReasonVolumeInUse, subject: need.claim.ID, detail: holder.Name()}
	}
	return cause{}
}

// chooseVolumes appends a replica's claims on a node to chosen, or says why the node cannot have one.
func (g *Group) chooseVolumes(node *structs.Node, chosen []structs.AllocatedVolume) ([]structs.AllocatedVolume, cause) {
	for i := range g.demand.volumes {
		need := &g.demand.volumes[i]
		claim, volume := need.claim, need.volume
		if volume == nil {
			if !hasHostVolume(node, claim.ID, !claim.ReadOnly) {
				return chosen, noHostVolume(claim.ID, !claim.ReadOnly)
			}
			continue
		}
		plugin := node.CSINode(volume.PluginID)
		if lacking := reaches(node, plugin, volume); lacking.reason != "" {
			return chosen, lacking
		}
		if lacking := g.conflict(need, func(holder *structs.Allocation) bool { return holder.NodeID == node.ID }); lacking.reason != "" {
			return chosen, lacking
		}
		claim.Plugin = volume.PluginID
		claim.PluginNode = plugin.NodeID
		claim.Slot = volume.ControllerRequired || plugin.MaxVolumes > 0
		if volume.ControllerRequired {
			claim.Stage = structs.AttachWanted
		}
		chosen = append(chosen, claim)
	}
	return chosen, cause{}
}

func reaches(node *structs.Node, plugin *structs.CSINodeService, volume *structs.CSIVolume) cause {
	within := func(topology map[string]string) bool {
		for key, value := range topology {
			if plugin.Topology[key] != value {
				return false
			}
		}
		return true
	}
	switch {
	case len(volume.Zones) > 0 && !slices.Contains(volume.Zones, node.Zone):
		detail := "zone " + strings.Join(volume.Zones, " or ")
		return cause{reason: structs.ReasonZoneMismatch, subject: volume.ID, number: ofVolume, detail: detail}
	case plugin == nil:
		return cause{reason: structs.ReasonPluginNotReady, subject: volume.PluginID, detail: "does not run on the node"}
	case plugin.Problem != "":
		return cause{reason: structs.ReasonPluginNotReady, subject: volume.PluginID, detail: "is not healthy: " + plugin.Problem}
	case len(volume.Topologies) > 0 && !slices.ContainsFunc(volume.Topologies, within):
		detail := fmt.Sprint("topology ", volume.Topologies)
		return cause{reason: structs.ReasonZoneMismatch, subject: volume.ID, number: ofVolume, detail: detail}
	}
	return cause{}
}

// knownVolume is what a session has looked up of a volume.
type knownVolume struct {
	volume  *structs.CSIVolume // nil if it is not registered
	holders ledger.Holders     // the session's placements included
	hosts   []string           // the nodes of all that have claimed it
	reach   string             // the same for volumes that the same nodes can attach
}

func (v *knownVolume) add(holder *structs.Allocation, id string) {
	v.holders.Add(holder, id)
	v.hosts = append(v.hosts, holder.NodeID)
}

func (s *Session) volume(id string) *knownVolume {
	if known := s.volumes[id]; known != nil {
		return known
	}
	known := &knownVolume{}
	var holders []*structs.Allocation
	if s.Volume != nil {
		known.volume, holders = s.Volume(id)
	}
	for _, holder := range slices.Concat(holders, s.volumeClaimants[id]) {
		known.add(holder, id)
	}
	if volume := known.volume; volume != nil {
		known.reach = fmt.Sprint(volume.PluginID, volume.Zones, volume.Topologies, ";")
	}
	if s.volumes == nil {
		s.volumes = map[string]*knownVolume{}
	}
	s.volumes[id] = known
	return known
}

func (s *Session) claimVolumes(alloc *structs.Allocation) {
	for _, claim := range alloc.Volumes {
		s.volume(claim.ID).add(alloc, claim.ID)
		if s.volumeClaimants == nil {
			s.volumeClaimants = map[string][]*structs.Allocation{}
		}
		s.volumeClaimants[claim.ID] = append(s.volumeClaimants[claim.ID], alloc)
	}
}
