package httpapi

import (
	"time"

	"github.com/berth-scheduler/berth/internal/api"
	"github.com/berth-scheduler/berth/internal/resource/ledger"
	"github.com/berth-scheduler/berth/internal/server/state"
	structs "github.com/berth-scheduler/berth/nomad-structs"
)

func (h *handler) manageNode(r *request) error {
	var body api.NodeManageRequest
	if err := r.decode(&body); err != nil {
		return err
	}
	if err := r.checkSame("node", body.NodeID); err != nil {
		return err
	}
	if body.Managed == nil {
		return invalid("the request must set Managed to true or false")
	}
	index, err := h.write(r, &state.ManageNode{Time: time.Now().UnixNano(), NodeID: r.id, Managed: *body.Managed})
	if err != nil {
		return err
	}
	setIndex(r.w, index)
	return r.reply(api.NodeUpdateResponse{NodeModifyIndex: index, Index: index})
}

// showAttachments adds what the node offers of ENIs and attachment slots.
func showAttachments(shown *api.Node, snapshot *state.Snapshot, node *structs.Node) {
	shown.Managed = node.Managed
	shown.Cloud = node.Cloud
	shown.ENI = node.ENI
	shown.CloudCapacity = node.CloudCapacity
	shown.AttachmentSlots = node.AttachmentSlots
	allowance := func(kind ledger.Kind) *api.Allowance {
		row := ledger.Row{Kind: kind}
		return &api.Allowance{Used: snapshot.Account(node.ID).Used(row), Limit: ledger.Limit(node, row)}
	}
	if node.ENI != nil {
		shown.ENIs = allowance(ledger.ENIs)
	}
	if slots := allowance(ledger.Slots); slots.Limit != ledger.Unlimited {
		shown.Slots = slots
	}
}
