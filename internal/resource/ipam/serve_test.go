package ipam

import (
	"testing"

	"github.com/shoenig/test/must"

	structs "github.com/berth-scheduler/berth/nomad-structs"
)

func TestWhichPoolsServeANode(t *testing.T) {
	const eni = structs.NetworkModeENI
	pools := []*structs.IPPool{
		{Name: "own-vpc", Network: eni, Subnet: "s1", VPC: "one", Zone: "a"},
		{Name: "other-vpc", Network: eni, Subnet: "s2", VPC: "two", Zone: "a"},
		{Name: "other-zone", Network: eni, Subnet: "s3", VPC: "one", Zone: "b"},
		{Name: "devices", Network: eni},
		{Name: "cni", Network: "cni/takes"},
		{Name: "no-capability", Network: "cni/own"},
		{Name: "no-network", Network: "cni/absent"},
	}
	node := &structs.Node{Zone: "a", ENI: &structs.NodeENI{Way: structs.ENIDedicated}}
	node.NodeResources.Networks = []structs.NodeNetwork{
		{Mode: eni, TakesAddresses: true}, {Mode: "cni/takes", TakesAddresses: true}, {Mode: "cni/own"},
	}
	serving := func() (names []string) {
		for _, pool := range pools {
			if Serves(pool, node) {
				names = append(names, pool.Name)
			}
		}
		return names
	}
	must.Eq(t, []string{"cni"}, serving())
	node.Cloud = &structs.CloudInstance{VPC: "one"}
	must.Eq(t, []string{"own-vpc", "cni"}, serving())
	node.ENI.Way = structs.ENIDevice
	must.Eq(t, []string{"devices", "cni"}, serving())
}
