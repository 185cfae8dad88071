package network

import (
	"cmp"
	"fmt"
	"strings"
	"time"

	"github.com/berth-scheduler/berth/command/internal/cli"
	"github.com/berth-scheduler/berth/internal/api"
	structs "github.com/berth-scheduler/berth/nomad-structs"
)

// AddAttachmentFields adds the lines of node status about the cloud, ENIs and slots.
func AddAttachmentFields(t *cli.Table, node *api.Node) {
	if node.Cloud != nil {
		t.Add("Instance", fmt.Sprintf("%s (%s)", node.Cloud.InstanceID, node.Cloud.InstanceType))
	}
	if node.ENI != nil || node.Managed {
		t.Add("Managed", node.Managed)
	}
	if node.ENIs != nil {
		t.Add("ENIs", fmt.Sprintf("%d/%d (%s)", node.ENIs.Used, node.ENIs.Limit, node.ENI.Way))
	}
	if node.Slots != nil {
		t.Add("Attachment Slots", fmt.Sprintf("%d/%d", node.Slots.Used, node.Slots.Limit))
	}
	switch capacity := node.CloudCapacity; {
	case node.Cloud == nil:
	case capacity == nil:
		t.Add("Cloud Problem", `its limits are not known: give the servers a cloud "aws" block, or see the leader's log`)
	case capacity.Problem != "":
		t.Add("Cloud Problem", capacity.Problem)
	case capacity.TrunkID != "":
		t.Add("Trunk", capacity.TrunkID)
	}
}

// ENITable shows an allocation's interface in the cloud, if it has one.
func ENITable(alloc *api.Allocation) cli.Table {
	t, eni := cli.Table{{"ID", "MAC", "Place", "State"}}, alloc.ENI
	if eni == nil || eni.Way == structs.ENIDevice {
		return t
	}
	place := "-"
	if eni.VLAN != 0 {
		place = fmt.Sprintf("VLAN %d of %s", eni.VLAN, eni.TrunkID)
	} else if eni.DeviceIndex != 0 {
		place = fmt.Sprintf("device %d of %s", eni.DeviceIndex, eni.InstanceID)
	}
	state := "attached"
	switch until := time.Unix(0, eni.CoolUntil); {
	case eni.Stage == structs.AttachUndone:
		state = "deleted"
	case time.Now().Before(until):
		state = "cooling down until " + cli.Timestamp(until)
	case alloc.Vacated:
		state = "deleting"
	case eni.Stage == structs.AttachWanted:
		state = "attaching"
	}
	t.Add(cmp.Or(eni.ID, "-"), cmp.Or(eni.MAC, "-"), place, strings.TrimSuffix(state+": "+eni.Problem, ": "))
	return t
}
