package consent

import (
	"fmt"
	"slices"

	structs "github.com/berth-scheduler/berth/nomad-structs"
)

// The leader makes an ENI before its node hears of it, so these needs are the scheduler's to check.

// SecurityGroupNeeds lists the groups that are not the node's own. A nil node stands for any.
// A listed device has none, so a job that counts on a group gets one only if the operator says so.
func SecurityGroupNeeds(groups []string, node *structs.Node) (needs []Need) {
	var own []string
	if node != nil && node.Cloud != nil && node.ENI != nil && node.ENI.Way != structs.ENIDevice {
		own = node.Cloud.SecurityGroups
	}
	for _, group := range groups {
		if !slices.Contains(own, group) {
			needs = append(needs, Need{Setting: eniGroups, What: fmt.Sprintf("security group %.60q", group), New: true, Value: group})
		}
	}
	return needs
}

// SubnetNeeds lists a cloud's subnet, if there is one, unless it is the node's own. A nil node stands for any.
func SubnetNeeds(subnet string, node *structs.Node) []Need {
	if subnet == "" || node != nil && node.Cloud != nil && node.Cloud.Subnet == subnet {
		return nil
	}
	return []Need{{Setting: eniSubnets, What: fmt.Sprintf("subnet %.60q", subnet), New: true, Value: subnet}}
}
