package place

import (
	"github.com/berth-scheduler/berth/internal/resource/ledger"
	structs "github.com/berth-scheduler/berth/nomad-structs"
)

// whyUnmanaged says why Berth may not give out ENIs on a node, if it may not.
func whyUnmanaged(node *structs.Node) string {
	switch cloud := node.CloudCapacity; {
	case node.ENI == nil:
		return "the node has neither a cloud block nor eni.devices"
	case !node.Managed:
		return "the node is not managed"
	case node.ENI.Way == structs.ENIDevice:
	case cloud == nil || node.Cloud == nil:
		return "the servers have yet to learn the instance's limits from the cloud"
	case node.ENI.Way == structs.ENIBranch && cloud.TrunkID == "" && cloud.Problem == "":
		return "the node's trunk is not attached yet"
	}
	return ""
}

// eniOn returns the interface that a replica would get on a node that passes its filter, or nil.
// Like nodes get the same one, which must not be changed.
func (a *Ask) eniOn(node *structs.Node) *structs.AllocatedENI {
	if !a.eni {
		return nil
	}
	eni := structs.AllocatedENI{Way: node.ENI.Way, Slot: ledger.ENITakesSlot(node)}
	if eni.Way != structs.ENIDevice {
		eni.Stage, eni.InstanceID = structs.AttachWanted, node.Cloud.InstanceID
	}
	if last := a.lastENI; last == nil || last.Way != eni.Way || last.Slot != eni.Slot || last.InstanceID != eni.InstanceID {
		a.lastENI = new(eni)
	}
	return a.lastENI
}

// hasUncountedENIs reports whether a node has interfaces from the cloud, but no known limit
// for what they share with volumes. So it is when a purged node has just come back.
func hasUncountedENIs(node *structs.Node, account *ledger.Account) bool {
	return lacksSlotLimit(node) && account.Used(ledger.Row{Kind: ledger.ENIs}) > 0
}

func lacksSlotLimit(node *structs.Node) bool {
	return node.CloudCapacity == nil && node.AttachmentSlots == nil && node.ENI != nil && node.ENI.Way == structs.ENIDedicated
}
