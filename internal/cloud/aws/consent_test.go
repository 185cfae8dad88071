package aws

import (
	"testing"

	"github.com/shoenig/test/must"

	"github.com/berth-scheduler/berth/internal/auth/consent"
	structs "github.com/berth-scheduler/berth/nomad-structs"
)

func TestAJobGetsOnlyTheGroupsAndSubnetsThatItsNodeAllows(t *testing.T) {
	w := newWorld(t, awkward)
	w.addSubnet("subnet-db", "10.0.1.0/27", 27)
	allowing := func(policy consent.Policy) func(*structs.Node) {
		return func(node *structs.Node) { node.Attributes = policy.Attributes() }
	}
	w.addNode("m5.4xlarge", dedicated, allowing(consent.Policy{}))
	w.run("own", 1, "eni {\nsecurity_groups = [\"sg-node\"]\nsubnets = [\"subnet-db\", \""+home+"\"]\n}")
	must.Eq(t, home, w.interfaceWithID(w.awaitRunning("own", 1)[0].ENI.ID).Subnet)

	others := map[string]string{
		"group":   `eni { security_groups = ["sg-node", "sg-db"] }`,
		"subnet":  `eni { subnets = ["subnet-db"] }`,
		"address": `address = "10.0.1.30"`,
	}
	for job, block := range others {
		w.run(job, 1, block)
		w.awaitWaiting(job, structs.ReasonNodeForbids)
	}
	must.Len(t, 1, w.made())

	bare := &structs.Node{ENI: &structs.NodeENI{Way: structs.ENIDevice}, Cloud: &structs.CloudInstance{SecurityGroups: []string{"sg-node"}}}
	must.NotNil(t, consent.Policy{}.Attributes().Refusal(consent.SecurityGroupNeeds([]string{"sg-node"}, bare)))

	open := w.addNode("m5.4xlarge", dedicated, allowing(consent.Policy{SecurityGroups: []string{"sg-db"}, Subnets: []string{"*"}}))
	for job := range others {
		must.Eq(t, open.id, w.awaitRunning(job, 1)[0].NodeID)
	}
}
