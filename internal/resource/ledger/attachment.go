package ledger

import (
	"cmp"
	"fmt"
	"slices"

	structs "github.com/berth-scheduler/berth/nomad-structs"
)

// Share is a volume that takes one slot of a node, however many allocations use it there.
type Share struct{ Plugin, Namespace, Volume string }

func (s Share) compare(other Share) int {
	return cmp.Or(cmp.Compare(s.Volume, other.Volume), cmp.Compare(s.Namespace, other.Namespace), cmp.Compare(s.Plugin, other.Plugin))
}

func (a Amounts) plusShare(share Share, quantity int64) Amounts {
	return a.plus(Row{PluginSlots, share.Plugin}, quantity).plus(Row{Kind: Slots}, quantity)
}

// Holds reports whether an allocation still has an ENI or volume that is at a stage.
func Holds(alloc *structs.Allocation, stage structs.AttachStage) bool {
	return stage.Outstanding() || stage == structs.AttachLocal && !alloc.Vacated
}

// WithAttachments returns the charge together with an allocation's ENI and volumes.
func (c Charge) WithAttachments(alloc *structs.Allocation) Charge {
	if eni := alloc.ENI; eni != nil && Holds(alloc, eni.Stage) {
		c.Amounts = cloneWithRoom(c.Amounts, 2).plus(Row{Kind: ENIs}, 1)
		if eni.Slot {
			c.Amounts = c.Amounts.plus(Row{Kind: Slots}, 1)
		}
	}
	for i := range alloc.Volumes {
		volume := &alloc.Volumes[i]
		share := Share{volume.Plugin, alloc.Namespace, volume.ID}
		if volume.Slot && Holds(alloc, volume.Stage) && !slices.Contains(c.Shares, share) {
			c.Shares = append(c.Shares, share)
		}
	}
	return c
}

func eniLimit(node *structs.Node, _ string) int64 {
	if node.ENI == nil {
		return underCeiling(node, "", 0)
	}
	limit := node.ENI.Limit
	if limit == 0 && node.CloudCapacity != nil && node.ENI.Way != structs.ENIDevice {
		limit = node.CloudCapacity.ENIs
	}
	return underCeiling(node, "", limit)
}

func slotLimit(node *structs.Node, _ string) int64 {
	cloud := node.CloudCapacity
	if node.AttachmentSlots == nil && cloud != nil && (cloud.Slots > 0 || cloud.Problem == "") { // or else the cloud could not be asked
		return cloud.Slots
	}
	return orUnlimited(node.AttachmentSlots)
}

func pluginLimit(node *structs.Node, id string) int64 {
	if plugin := node.CSINode(id); plugin != nil && plugin.MaxVolumes > 0 {
		return underCeiling(node, id, plugin.MaxVolumes)
	}
	return underCeiling(node, id, Unlimited)
}

func pluginIDs(node *structs.Node) (ids []string) {
	for i := range node.CSIPlugins {
		ids = append(ids, node.CSIPlugins[i].ID)
	}
	return ids
}

func slotShortage(missing Amount) string {
	if missing.Row.Of == "" {
		return "the node has too few attachment slots left"
	}
	return fmt.Sprintf("plugin %q can attach too few more volumes to the node", missing.Row.Of)
}

// underCeiling lowers a limit to what a plugin, or without one the cloud, was found to attach.
func underCeiling(node *structs.Node, plugin string, limit int64) int64 {
	for _, ceiling := range node.Ceilings {
		if ceiling.Plugin == plugin {
			limit = min(limit, ceiling.Limit)
		}
	}
	return limit
}

// CeilingRow returns the row that a ceiling for a plugin, or without one for ENIs, holds down.
func CeilingRow(plugin string) Row {
	if plugin == "" {
		return Row{Kind: ENIs}
	}
	return Row{PluginSlots, plugin}
}

// ENITakesSlot reports whether an ENI on a node that offers them draws on its attachment slots.
func ENITakesSlot(node *structs.Node) bool {
	shared := node.ENI.Way == structs.ENIDedicated && node.CloudCapacity != nil && node.CloudCapacity.SlotsShared
	return shared || node.ENI.Way != structs.ENIBranch && node.AttachmentSlots != nil
}

// Contends reports whether two allocations of one namespace hold a volume in
// ways that cannot go together.
func Contends(a, b *structs.Allocation) bool {
	for i := range a.Volumes {
		if claim := &a.Volumes[i]; Holds(a, claim.Stage) && RulesOut(b, claim, a.NodeID == b.NodeID) {
			return true
		}
	}
	return false
}

// RulesOut reports whether an allocation holds a volume in a way that cannot go with a claim on it.
func RulesOut(holder *structs.Allocation, claim *structs.AllocatedVolume, sameNode bool) bool {
	for i := range holder.Volumes {
		if held := &holder.Volumes[i]; held.ID == claim.ID && Holds(holder, held.Stage) && Clash(claim, held, sameNode) {
			return true
		}
	}
	return false
}

// Clash reports whether the access mode of either of two claims on one volume forbids the other.
func Clash(a, b *structs.AllocatedVolume, sameNode bool) bool {
	forbids := func(mode string) bool {
		switch mode {
		case "multi-node-multi-writer":
			return false
		case "multi-node-single-writer":
			return !a.ReadOnly && !b.ReadOnly
		case "multi-node-reader-only":
			return !a.ReadOnly || !b.ReadOnly
		case "single-node-multi-writer":
			return !sameNode
		}
		return true
	}
	return forbids(a.AccessMode) || forbids(b.AccessMode)
}

// AboveCeiling returns a row of the charge's in which the node holds more than its
// provider would attach. Sharing or inheriting what was refused is of no use.
func (a *Account) AboveCeiling(node *structs.Node, charge Charge) (Row, bool) {
	for _, ceiling := range node.Ceilings {
		if row := CeilingRow(ceiling.Plugin); a.Used(row) > ceiling.Limit && new(Account).appendCost(nil, charge).Of(row) > 0 {
			return row, true
		}
	}
	return Row{}, false
}
