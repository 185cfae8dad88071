package ledger

import (
	"cmp"
	"slices"
	"strings"

	structs "github.com/berth-scheduler/berth/nomad-structs"
)

// Share is a volume that takes one slot of a node, however many allocations use it there.
type Share struct{ Plugin, Namespace, Volume string }

func (s Share) compare(other Share) int {
	return cmp.Or(strings.Compare(s.Volume, other.Volume), strings.Compare(s.Namespace, other.Namespace), strings.Compare(s.Plugin, other.Plugin))
}

func (a Amounts) plusShare(share Share, quantity int64) Amounts {
	return a.plus(Row{PluginSlots, share.Plugin}, quantity).plus(Row{Kind: Slots}, quantity)
}

// Holds reports whether an allocation still has an ENI or volume that is at a stage.
func Holds(alloc *structs.Allocation, stage structs.AttachStage) bool {
	return stage.Outstanding() || stage == structs.AttachLocal && !alloc.Vacated
}

// WithAttachments returns the claim together with an allocation's ENI and volumes.
func (c Claim) WithAttachments(alloc *structs.Allocation) Claim {
	if eni := alloc.ENI; eni != nil && Holds(alloc, eni.Stage) {
		c.Amounts = cloneWithRoom(c.Amounts, 2).plus(Row{Kind: ENIs}, 1)
		if eni.Slot {
			c.Amounts = c.Amounts.plus(Row{Kind: Slots}, 1)
		}
	}
	for i := range alloc.Volumes {
		volume := &alloc.Volumes[i]
		if share := (Share{volume.Plugin, alloc.Namespace, volume.ID}); volume.Slot && Holds(alloc, volume.Stage) && !slices.Contains(c.Shares, share) {
			c.Shares = append(c.Shares, share)
		}
	}
	return c
}

func attachLimit(node *structs.Node, row Row) int64 {
	limit, cloud := int64(Unlimited), node.CloudCapacity
	switch row.Kind {
	case ENIs:
		limit = 0
		if node.ENI != nil {
			limit = node.ENI.Limit
		}
		if limit == 0 && cloud != nil && node.ENI != nil && node.ENI.Way != structs.ENIDevice {
			limit = cloud.ENIs
		}
	case PluginSlots:
		if plugin := node.CSINode(row.Network); plugin != nil && plugin.MaxVolumes > 0 {
			limit = plugin.MaxVolumes
		}
	case Slots:
		if node.AttachmentSlots != nil {
			return *node.AttachmentSlots
		}
		if cloud != nil && (cloud.Slots > 0 || cloud.Problem == "") { // or else the cloud could not be asked
			return cloud.Slots
		}
		return Unlimited
	}
	for _, ceiling := range node.Ceilings {
		if CeilingRow(ceiling.Plugin) == row {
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
		for j := range b.Volumes {
			x, y := &a.Volumes[i], &b.Volumes[j]
			if x.ID == y.ID && Holds(a, x.Stage) && Holds(b, y.Stage) && Clash(x, y, a.NodeID == b.NodeID) {
				return true
			}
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

// AboveCeiling returns a row of the claim's in which the node holds more than its
// provider would attach. Sharing or inheriting what was refused is of no use.
func (a *Account) AboveCeiling(node *structs.Node, claim Claim) (Row, bool) {
	for _, ceiling := range node.Ceilings {
		if row := CeilingRow(ceiling.Plugin); a.Used(row) > ceiling.Limit && new(Account).appendCost(nil, claim).Of(row) > 0 {
			return row, true
		}
	}
	return Row{}, false
}
