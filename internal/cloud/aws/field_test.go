package aws

import (
	"context"
	"fmt"
	"net/netip"
	"net/url"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	"github.com/shoenig/test/must"

	"github.com/berth-scheduler/berth/internal/base/uuid"
	"github.com/berth-scheduler/berth/internal/cloud/aws/ec2fake"
	"github.com/berth-scheduler/berth/internal/server"
	"github.com/berth-scheduler/berth/internal/server/controller/volume"
	"github.com/berth-scheduler/berth/internal/server/state"
	structs "github.com/berth-scheduler/berth/nomad-structs"
)

// These are faults that other schedulers have had in the field.

// addSubnet makes a /27, of whose 27 addresses some are free.
func (w *world) addSubnet(id, cidr string, free int) {
	w.AddSubnet(ec2fake.Subnet{ID: id, VPC: vpc, Zone: zone, CIDR: netip.MustParsePrefix(cidr)})
	for range 27 - free {
		w.AddInterface(ec2fake.Interface{Subnet: id})
	}
}

// countRefusals counts the times that an action is refused for anything but an interface's being new.
func (w *world) countRefusals(actions ...string) *atomic.Int32 {
	count := new(atomic.Int32)
	w.Intercept(func(action string, _ url.Values, carryOut func() *ec2fake.Failure) *ec2fake.Failure {
		failure := carryOut()
		if failure != nil && slices.Contains(actions, action) && failure.Code != "InvalidNetworkInterfaceID.NotFound" {
			count.Add(1)
		}
		return failure
	})
	return count
}

func TestPlacementsInFlightCountAgainstASubnet(t *testing.T) {
	w := newWorld(t, awkward)
	w.addSubnet("subnet-a", "10.0.1.0/27", 20)
	w.addSubnet("subnet-b", "10.0.2.0/27", 18)
	w.addNode("m5.4xlarge", branches)
	refusals := w.countRefusals("CreateNetworkInterface")
	const both = `eni { subnets = ["subnet-a", "subnet-b"] }`
	w.run("web", 30, both)
	running, used := w.awaitRunning("web", 30), map[string]int{}
	w.mustHave(running)
	for _, alloc := range running {
		used[w.interfaceWithID(alloc.ENI.ID).Subnet]++
	}
	must.MapLen(t, 2, used)

	w.run("web", 40, both)
	w.awaitRunning("web", 38)
	w.awaitWaiting("web", structs.ReasonPoolExhausted)
	must.Len(t, 38, w.allocs("web"))
	must.Zero(t, refusals.Load())
}

func TestAnAddressIsNotCapacityUntilItsInterfaceIsDeleted(t *testing.T) {
	w := newWorld(t, awkward)
	w.addSubnet("subnet-a", "10.0.1.0/27", 2)
	w.addNode("m5.4xlarge", dedicated)
	const small = `eni { subnets = ["subnet-a"] }`
	w.run("first", 2, small)
	w.awaitRunning("first", 2)
	w.failing("DeleteNetworkInterface", unauthorized)
	w.stop("first")
	w.run("second", 2, small)
	w.await("a deletion", func() bool { return w.Calls("DeleteNetworkInterface") > 2 })
	w.awaitWaiting("second", structs.ReasonPoolExhausted)
	must.SliceEmpty(t, w.allocs("second"))
	w.Intercept(nil)
	w.mustHave(w.awaitRunning("second", 2))
	must.Len(t, 2, w.allocs("second"))
}

func TestTenBatchAllocationsShareTwoBranchSlots(t *testing.T) {
	w := newWorld(t, awkward)
	w.addNode("m5.large", structs.NodeENI{Way: structs.ENIBranch, Managed: true, Limit: 2})
	var over atomic.Bool
	w.Intercept(func(action string, _ url.Values, carryOut func() *ec2fake.Failure) *ec2fake.Failure {
		if action == "DisassociateTrunkInterface" {
			time.Sleep(200 * time.Millisecond)
		}
		defer func() { over.CompareAndSwap(false, len(w.live()) > 2) }()
		return carryOut()
	})
	w.submit("work", structs.JobTypeBatch, 10, `network { mode = "eni" }`)
	w.awaitAllocs("work", structs.AllocClientComplete, 10)
	w.awaitClean()
	must.Len(t, 10, w.made())
	must.Len(t, 10, w.allocs("work"))
	must.False(t, over.Load())
}

func TestANodeIsRemovedBetweenDetachingAndDeleting(t *testing.T) {
	w := newWorld(t, awkward)
	n := w.addNode("m5.large", dedicated)
	others := w.AddInterface(ec2fake.Interface{Subnet: home, Tags: tagsFor(uuid.New(), n)})
	w.run("web", 1, "")
	id := w.awaitRunning("web", 1)[0].ENI.ID
	w.failing("DeleteNetworkInterface", unauthorized)
	w.stop("web")
	w.await("the detachment", func() bool { return w.interfaceWithID(id).Instance == "" })
	n.silence()
	w.Terminate(n.instance)
	_, err := w.server.Write(t.Context(), &state.PurgeNode{Stamp: state.NewStamp(), NodeID: n.id})
	must.NoError(t, err)

	w.Intercept(nil)
	w.await("the release", func() bool { return w.allocs("web")[0].Released })
	must.True(t, w.interfaceWithID(id).Deleted)
	must.False(t, w.interfaceWithID(others.ID).Deleted)
}

func TestENIsAndVolumesDrawOnOneBudget(t *testing.T) {
	w := newWorld(t, awkward, func(c *server.Config) { c.VolumeLocator = c.Cloud })
	n := w.addNode("m5.4xlarge", dedicated, func(n *structs.Node) {
		// The plugin's own figure is from before any ENI was added.
		n.CSIPlugins = []structs.NodeCSIPlugin{{ID: "ebs", Node: &structs.CSINodeService{NodeID: "i-1", MaxVolumes: 26}}}
	})
	w.run("web", 3, "")
	w.awaitRunning("web", 3)
	w.AddInterface(ec2fake.Interface{Subnet: home, Instance: n.instance, DeviceIndex: 7})
	budget := structs.CloudCapacity{ENIs: 6, Slots: 25, SlotsShared: true}
	w.awaitCapacity(n, budget)

	externalID := func(index int) string { return fmt.Sprintf("vol-da7a%02d", index) }
	for i := range 26 {
		w.AddVolume(externalID(i), zone)
		must.NoError(t, w.server.ChangeVolumes(t.Context(), func(ctx context.Context, m *volume.Manager) error {
			return m.Register(ctx, &structs.CSIVolume{
				ID: fmt.Sprintf("data[%d]", i), Namespace: structs.DefaultNamespace, PluginID: "ebs", ExternalID: externalID(i),
				Capabilities: []structs.CSIVolumeCapability{{AccessMode: "single-node-writer", AttachmentMode: "file-system"}},
			})
		}))
	}
	must.Eq(t, []string{zone}, w.state().Volume(structs.DefaultNamespace, "data[0]").Zones)
	w.submit("db", structs.JobTypeService, 26, `volume "data" {
	  type            = "csi"
	  source          = "data"
	  per_alloc       = true
	  access_mode     = "single-node-writer"
	  attachment_mode = "file-system"
	}`)
	w.awaitWaiting("db", structs.ReasonAttachSlotsExhausted)
	for _, alloc := range w.awaitRunning("db", 22) {
		w.AttachVolume(n.instance, externalID(alloc.Index))
	}
	w.awaitSurveys()
	must.Eq(t, budget, *w.state().Node(n.id).CloudCapacity, must.Sprint("nothing is subtracted twice"))

	w.stop("web")
	w.awaitRunning("db", 25)
}
