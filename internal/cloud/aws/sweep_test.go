package aws

import (
	"bytes"
	"context"
	"errors"
	"io"
	"net/url"
	"testing"

	"github.com/hashicorp/go-hclog"
	"github.com/shoenig/test/must"

	"github.com/berth-scheduler/berth/internal/base/uuid"
	"github.com/berth-scheduler/berth/internal/cloud"
	"github.com/berth-scheduler/berth/internal/cloud/aws/ec2fake"
	"github.com/berth-scheduler/berth/internal/server"
	"github.com/berth-scheduler/berth/internal/server/controller/eni"
	"github.com/berth-scheduler/berth/internal/server/state"
	"github.com/berth-scheduler/berth/internal/testenv"
	structs "github.com/berth-scheduler/berth/nomad-structs"
)

func tagsFor(cluster string, n *node) map[string]string {
	return map[string]string{clusterTag: cluster, allocTag: uuid.New(), "berth:node": n.id, "berth:instance": n.instance}
}

func TestTheSweepDeletesOnlyThisClustersLeftovers(t *testing.T) {
	w := newWorld(t, awkward)
	n, cluster := w.addNode("m5.4xlarge", dedicated), w.state().Cluster().ID
	w.run("web", 2, "")
	running := w.awaitRunning("web", 2)

	// While the last page of a list cannot be had, the picture is not whole.
	w.Intercept(func(action string, params url.Values, carryOut func() *ec2fake.Failure) *ec2fake.Failure {
		if action == "DescribeNetworkInterfaces" && len(params.Get("NextToken")) > len("after:") {
			return unauthorized
		}
		return carryOut()
	})
	var spared, leftovers []string
	for _, i := range []ec2fake.Interface{
		{},
		{},
		{Tags: tagsFor(uuid.New(), n)},
		{Tags: map[string]string{clusterTag: cluster}},
		{Tags: tagsFor(cluster, &node{id: uuid.New(), instance: n.instance}), Instance: n.instance, DeviceIndex: 6}, // of a node that has yet to register
	} {
		i.Subnet = home
		spared = append(spared, w.AddInterface(i).ID)
	}
	for _, i := range []ec2fake.Interface{
		{Tags: tagsFor(cluster, n)},
		{Tags: tagsFor(cluster, n), Instance: n.instance, DeviceIndex: 7},
		{Tags: map[string]string{clusterTag: cluster, "berth:instance": "i-gone"}, IsTrunk: true},
		{Tags: map[string]string{clusterTag: cluster, allocTag: running[0].ID}}, // a double
	} {
		i.Subnet = home
		leftovers = append(leftovers, w.AddInterface(i).ID)
	}
	w.awaitSurveys()
	must.Zero(t, w.Calls("DeleteNetworkInterface")+w.Calls("DetachNetworkInterface"))

	w.Intercept(nil)
	for _, id := range leftovers {
		w.await("the sweep", func() bool { return w.interfaceWithID(id).Deleted })
	}
	w.awaitSurveys()
	for _, id := range spared {
		must.False(t, w.interfaceWithID(id).Deleted)
	}
	w.mustHave(running)
}

// A deposed leader does not know its successor's allocations, so their interfaces look unclaimed.
func TestADeposedLeaderSweepsNothing(t *testing.T) {
	var provider cloud.Provider
	w := newWorld(t, awkward, func(c *server.Config) {
		provider = c.Cloud
		c.Cloud = nil
	})
	successors := w.AddInterface(ec2fake.Interface{Subnet: home, Tags: tagsFor(w.state().Cluster().ID, &node{})})
	ctx, cancel := context.WithCancel(t.Context())
	surveys := 0
	eni.Run(ctx, eni.Config{
		Cloud: provider, Settings: w.config.CloudSettings, Store: w.server.State(), Log: hclog.NewNullLogger(),
		ConfirmLeading: func(context.Context) error {
			surveys++
			if surveys == 5 {
				cancel()
			}
			return errors.New("not the leader")
		},
	})
	cancel()
	must.False(t, w.interfaceWithID(successors.ID).Deleted)
}

func (w *world) save() io.Reader {
	archive, err := w.server.SaveSnapshot()
	must.NoError(w.t, err)
	defer archive.Close()
	saved, err := io.ReadAll(archive)
	must.NoError(w.t, err)
	return bytes.NewReader(saved)
}

func TestAfterARestoreTheSweepWaitsForTheNode(t *testing.T) {
	w := newWorld(t, awkward)
	n := w.addNode("m5.large", dedicated)
	w.run("known", 1, "")
	known, saved := w.awaitRunning("known", 1), w.save()
	w.run("later", 1, "")
	later := w.awaitRunning("later", 1)
	spec := *w.state().Node(n.id)

	n.silence()
	must.NoError(t, w.server.RestoreSnapshot(t.Context(), saved))
	w.awaitCapacity(n, structs.CloudCapacity{ENIs: 1, Slots: 25, SlotsShared: true})
	w.awaitSurveys()
	w.mustHave(known)
	w.mustHave(later)
	must.Eq(t, []string{"10.0.0.0-10.0.0.3", "10.0.0.5", "10.0.0.254-10.0.0.255"}, w.state().IPPool(home).Exclude)

	w.simulate(n, &spec) // It says that it holds nothing.
	w.await("the sweep", func() bool { return w.interfaceWithID(later[0].ENI.ID).Deleted })
}

func TestACopyOfAClusterLeavesTheOriginalsInterfacesAlone(t *testing.T) {
	original := newWorld(t, awkward)
	n := original.addNode("m5.large", dedicated)
	original.run("web", 1, "")
	running := original.awaitRunning("web", 1)

	clone := &world{EC2: original.EC2, t: t, config: server.Config{
		DataDir: t.TempDir(), RPCAddr: testenv.OwnLoopback(), CloudSettings: original.config.CloudSettings, Cloud: open(t, original.config.CloudSettings, cloud.NewMetrics()),
	}}
	clone.start()
	defer clone.server.Close()
	must.NoError(t, clone.server.RestoreSnapshot(t.Context(), original.save()))
	_, err := clone.server.Write(t.Context(), &state.PurgeNode{Stamp: state.NewStamp(), NodeID: n.id})
	must.NoError(t, err)
	clone.await("the release", func() bool { return clone.state().Alloc(running[0].ID).Released })
	original.awaitSurveys()
	original.mustHave(running)
}
