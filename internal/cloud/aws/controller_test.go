package aws

import (
	"net/netip"
	"net/url"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/shoenig/test/must"

	"github.com/berth-scheduler/berth/internal/cloud/aws/ec2fake"
	"github.com/berth-scheduler/berth/internal/server"
	"github.com/berth-scheduler/berth/internal/server/state"
	structs "github.com/berth-scheduler/berth/nomad-structs"
)

var ways = map[string]structs.NodeENI{"dedicated": dedicated, "branch": branches}

func TestAJobWaitsUntilItsNodeIsManaged(t *testing.T) {
	t.Parallel()
	for name, eni := range ways {
		t.Run(name, func(t *testing.T) {
			w := newWorld(t, awkward)
			eni.Managed = false
			n := w.addNode("m5.2xlarge", eni)
			w.run("web", 1, "")
			w.awaitWaiting("web", structs.ReasonNodeNotManaged)
			must.Zero(t, w.Calls("CreateNetworkInterface"))

			_, err := w.server.Write(t.Context(), &state.ManageNode{Time: time.Now().UnixNano(), NodeID: n.id, Managed: true})
			must.NoError(t, err)
			w.run("db", 1, `eni { security_groups = ["sg-b", "sg-a"] }`)
			running := slices.Concat(w.awaitRunning("web", 1), w.awaitRunning("db", 1))
			must.Eq(t, []string{"sg-node"}, w.interfaceWithID(running[0].ENI.ID).Groups)
			must.Eq(t, []string{"sg-a", "sg-b"}, w.interfaceWithID(running[1].ENI.ID).Groups)
			must.Eq(t, w.state().Cluster().ID, w.interfaceWithID(running[0].ENI.ID).Tags[clusterTag])

			_, err = w.server.Write(t.Context(), &state.ManageNode{Time: time.Now().UnixNano(), NodeID: n.id, Managed: false})
			must.NoError(t, err)
			w.run("late", 1, "")
			w.awaitWaiting("late", structs.ReasonNodeNotManaged)
			w.awaitSurveys()
			w.mustHave(running)
			w.stop("web")
			w.stop("db")
			w.awaitClean()
			must.Len(t, 2, w.made())
		})
	}
}

func TestCapacityLeavesOutOnlyWhatIsNoAllocations(t *testing.T) {
	w := newWorld(t, awkward)
	shared := w.addNode("m5.4xlarge", dedicated)
	w.awaitCapacity(shared, structs.CloudCapacity{ENIs: 7, Slots: 26, SlotsShared: true})
	w.run("web", 2, "")
	w.awaitRunning("web", 2)
	w.AddInterface(ec2fake.Interface{Subnet: home, Instance: shared.instance, DeviceIndex: 3})
	w.AttachVolume(shared.instance, "")
	w.awaitCapacity(shared, structs.CloudCapacity{ENIs: 6, Slots: 24, SlotsShared: true})
	w.run("web", 7, "")
	w.mustHave(w.awaitRunning("web", 6))
	w.awaitWaiting("web", structs.ReasonENIExhausted)
	must.Len(t, 6, w.made())

	apart := w.addNode("m7i.large", structs.NodeENI{Way: structs.ENIDedicated})
	w.AddInterface(ec2fake.Interface{Subnet: home, Instance: apart.instance, DeviceIndex: 1})
	w.awaitCapacity(apart, structs.CloudCapacity{ENIs: 1, Slots: 31})
}

func TestAnOutsideAttachmentTakesTheLastSlot(t *testing.T) {
	w := newWorld(t, awkward, func(c *server.Config) { c.CloudSettings.RefreshPeriod = 3 * period })
	tight := w.addNode("d3.8xlarge", dedicated)
	w.AttachVolume(tight.instance, "")
	w.awaitCapacity(tight, structs.CloudCapacity{ENIs: 2, Slots: 1, SlotsShared: true})
	var once sync.Once
	w.Intercept(func(action string, _ url.Values, carryOut func() *ec2fake.Failure) *ec2fake.Failure {
		if action == "AttachNetworkInterface" {
			once.Do(func() { w.AttachVolume(tight.instance, "vol-outside") })
		}
		return carryOut()
	})
	w.run("web", 1, "")
	refused := w.awaitAllocs("web", structs.AllocClientComplete, 1)[0]
	must.StrContains(t, refused.ClientDescription, "AttachmentLimitExceeded")
	w.awaitCapacity(tight, structs.CloudCapacity{ENIs: 2, SlotsShared: true})

	roomy := w.addNode("t3.medium", dedicated)
	moved := w.awaitRunning("web", 1)[0]
	must.Eq(t, roomy.id, moved.NodeID)
	must.SliceEmpty(t, moved.Reschedules)

	// The node is used again as soon as it has room.
	w.DetachVolume(tight.instance, "vol-outside")
	w.run("web", 3, "")
	w.mustHave(w.awaitRunning("web", 3))
	w.stop("web")
	w.awaitClean()
}

func TestAnAddressThatNoListShowsIsGivenUp(t *testing.T) {
	w := newWorld(t, awkward)
	taken := w.AddInterface(ec2fake.Interface{Subnet: home, Address: netip.MustParseAddr("10.0.0.4"), Hidden: true})
	w.addNode("m5.large", dedicated)
	w.run("web", 1, "")
	running := w.awaitRunning("web", 1)
	w.mustHave(running)
	must.SliceEmpty(t, running[0].Reschedules)
	must.Len(t, 2, w.allocs("web"))

	// A job that names the address waits for it instead.
	w.RemoveInterface(taken.ID)
	taken = w.AddInterface(ec2fake.Interface{Subnet: home, Address: netip.MustParseAddr("10.0.0.50"), Hidden: true})
	w.run("db", 1, `address = "10.0.0.50"`)
	w.await("the problem", func() bool {
		return strings.Contains(w.awaitAllocs("db", structs.AllocClientPending, 1)[0].ENI.Problem, "already in use")
	})
	w.RemoveInterface(taken.ID)
	w.mustHave(w.awaitRunning("db", 1))
	must.Len(t, 1, w.allocs("db"))
}

func TestAStickyAddressOutlivesItsInterface(t *testing.T) {
	w := newWorld(t, awkward)
	w.addNode("m5.large", dedicated)
	w.run("web", 1, "sticky = true")
	first := w.awaitRunning("web", 1)[0]
	_, err := w.server.Write(t.Context(), &state.StopAlloc{Stamp: state.NewStamp(), ID: first.ID})
	must.NoError(t, err)
	w.awaitAllocs("web", structs.AllocClientComplete, 1)
	second := w.awaitRunning("web", 1)
	w.mustHave(second)
	must.Eq(t, first.Addresses, second[0].Addresses)
}

func TestAnUnknownSecurityGroupFailsTheAllocation(t *testing.T) {
	w := newWorld(t, awkward)
	w.addNode("m5.large", dedicated)
	w.run("web", 1, `eni { security_groups = ["`+ec2fake.UnknownGroup+`"] }`)
	must.StrContains(t, w.awaitAllocs("web", structs.AllocClientFailed, 1)[0].ClientDescription, ec2fake.UnknownGroup)
	w.awaitClean()
}

func TestThrottlingAndMissingPermissionsOnlyDelay(t *testing.T) {
	w := newWorld(t, awkward)
	n := w.addNode("m5.large", dedicated)
	w.failing("CreateNetworkInterface", unauthorized)
	w.run("web", 1, "")
	awaitProblem := func(want string) {
		w.await(want, func() bool {
			return strings.Contains(w.awaitAllocs("web", structs.AllocClientPending, 1)[0].ENI.Problem, want)
		})
	}
	awaitProblem("allow ec2:CreateNetworkInterface")
	w.Intercept(func(string, url.Values, func() *ec2fake.Failure) *ec2fake.Failure { return ec2fake.Throttling })
	awaitProblem("RequestLimitExceeded")
	w.awaitSurveys()
	must.Eq(t, structs.CloudCapacity{ENIs: 2, Slots: 26, SlotsShared: true}, *w.state().Node(n.id).CloudCapacity)
	w.Intercept(nil)
	must.Eq(t, "", w.awaitRunning("web", 1)[0].ENI.Problem)
	must.Len(t, 1, w.allocs("web"))
}

// Each leader gets to make one change to the cloud, and never hears the answer.
func TestANewLeaderFinishesHalfDoneWork(t *testing.T) {
	t.Parallel()
	for name, eni := range ways {
		t.Run(name, func(t *testing.T) {
			w := newWorld(t, awkward, func(c *server.Config) { c.CloudSettings.RefreshPeriod = 2 * period })
			var seen sync.Map
			var cut atomic.Bool
			w.Intercept(func(action string, params url.Values, carryOut func() *ec2fake.Failure) *ec2fake.Failure {
				if cut.Load() {
					return internalError
				}
				failure := carryOut()
				if failure != nil || strings.HasPrefix(action, "Describe") || strings.HasSuffix(action, "Permission") {
					return failure
				}
				if _, again := seen.LoadOrStore(params.Encode(), true); again {
					return nil
				}
				cut.Store(true)
				return internalError
			})
			leaders := 1
			until := func(what string, holds func() bool) {
				w.await(what, func() bool {
					if cut.Load() {
						must.NoError(t, w.server.Close())
						cut.Store(false)
						w.start()
						leaders++
					}
					return holds()
				})
			}
			eni.Managed = false
			_, err := w.server.Write(t.Context(), &state.ManageNode{Time: time.Now().UnixNano(), NodeID: w.addNode("m5.large", eni).id, Managed: true})
			must.NoError(t, err)
			w.run("web", 1, "")
			until("the allocation", func() bool {
				return slices.ContainsFunc(w.allocs("web"), func(a *structs.Allocation) bool { return a.ClientStatus == structs.AllocClientRunning })
			})
			w.mustHave(w.allocs("web"))
			w.stop("web")
			until("its release", func() bool { return w.allocs("web")[0].Released })
			must.SliceEmpty(t, w.live())
			must.Len(t, map[string]int{"dedicated": 2, "branch": 3}[name], w.History()) // with the primary, and one trunk
			must.GreaterEq(t, 6, leaders)
		})
	}
}

func TestAnInterfaceWhoseCreationWasNotAnsweredIsDeleted(t *testing.T) {
	w := newWorld(t, awkward)
	w.addNode("m5.large", dedicated)
	w.Intercept(func(action string, _ url.Values, carryOut func() *ec2fake.Failure) *ec2fake.Failure {
		if failure := carryOut(); action != "CreateNetworkInterface" {
			return failure
		}
		return internalError
	})
	w.run("web", 1, "")
	w.await("the creation", func() bool { return len(w.made()) == 1 })
	w.stop("web")
	w.awaitClean()
	must.Len(t, 1, w.made())
}

func TestWorkIsTakenUpAfterItsTokensHaveExpired(t *testing.T) {
	w := newWorld(t, ec2fake.Options{})
	n := w.addNode("m5.large", branches)
	w.await("the trunk", func() bool { return w.state().Node(n.id).CloudCapacity.TrunkID != "" })
	w.Intercept(func(action string, _ url.Values, carryOut func() *ec2fake.Failure) *ec2fake.Failure {
		failure := carryOut()
		if failure == nil && (action == "CreateNetworkInterface" || action == "AssociateTrunkInterface") {
			w.ExpireTokens()
			return internalError
		}
		return failure
	})
	w.run("web", 1, "")
	w.mustHave(w.awaitRunning("web", 1))
	must.Len(t, 1, w.made())
}

func TestAnInterfaceThatDisappearsIsReplaced(t *testing.T) {
	w := newWorld(t, awkward)
	w.addNode("m5.large", dedicated)
	var once sync.Once
	w.Intercept(func(action string, params url.Values, carryOut func() *ec2fake.Failure) *ec2fake.Failure {
		if action == "AttachNetworkInterface" {
			once.Do(func() { w.RemoveInterface(params.Get("NetworkInterfaceId")) })
		}
		return carryOut()
	})
	w.run("web", 1, "")
	running := w.awaitRunning("web", 1)
	w.mustHave(running)
	must.SliceEmpty(t, running[0].Reschedules)
}

func TestOnlyTerminationFreesWhatASilentNodeHolds(t *testing.T) {
	w := newWorld(t, awkward, quickLoss)
	lost := w.addNode("m5.large", branches)
	w.run("db", 1, `address = "10.0.0.50"`)
	before := w.awaitRunning("db", 1)
	other := w.addNode("m5.large", dedicated)
	lost.silence()
	w.awaitWaiting("db", structs.ReasonHeldByLostNode)
	w.awaitSurveys()
	w.mustHave(before)

	w.Terminate(lost.instance)
	after := w.awaitRunning("db", 1)
	w.mustHave(after)
	must.Eq(t, other.id, after[0].NodeID)
	must.Len(t, 1, w.live())
	w.awaitProblem(lost, "terminated")
}

func TestTrunksThatCannotBeHad(t *testing.T) {
	w := newWorld(t, ec2fake.Options{NoTrunks: true})
	w.awaitProblem(w.addNode("m5.large", branches), "set trunk = false")
	w.awaitProblem(w.addNode("t3.medium", branches), "no branch limit for t3.medium")
	w.awaitProblem(w.addNode("z9.odd", dedicated), `does not know the instance type "z9.odd"`)
	w.awaitProblem(w.addNode("m5.large", dedicated, func(n *structs.Node) { n.Cloud.InstanceID = "i-elsewhere" }), "does not list instance")
	w.run("web", 1, "")
	w.await("the job to wait", func() bool { return w.state().Job(keyOf("web")).Summary.Summary["g"].Queued == 1 })
	w.awaitSurveys()
	must.SliceEmpty(t, w.allocs("web"))
}

func TestTakenVLANsAreFoundWithoutAList(t *testing.T) {
	w := newWorld(t, awkward)
	w.failing("DescribeTrunkInterfaceAssociations", &ec2fake.Failure{Code: "OperationNotPermitted"})
	n := w.addNode("m5.large", branches)
	w.await("the trunk", func() bool { return w.state().Node(n.id).CloudCapacity.TrunkID != "" })
	for vlan := 1; vlan <= 3; vlan++ {
		w.AddInterface(ec2fake.Interface{Subnet: home, Trunk: w.state().Node(n.id).CloudCapacity.TrunkID, VLAN: vlan})
	}
	w.run("web", 2, "")
	w.mustHave(w.awaitRunning("web", 2))
	w.stop("web")
	w.awaitClean()
}

func TestABranchCountsUntilItHasCooledDown(t *testing.T) {
	const cooldown = 2 * time.Second
	w := newWorld(t, awkward, func(c *server.Config) { c.CloudSettings.BranchCooldown = cooldown })
	w.addNode("m5.large", structs.NodeENI{Way: structs.ENIBranch, Managed: true, Limit: 1})
	w.run("first", 1, "")
	w.awaitRunning("first", 1)
	stopped := time.Now()
	w.stop("first")
	w.run("second", 1, "")
	second := w.awaitRunning("second", 1)[0]
	must.GreaterEq(t, stopped.Add(cooldown).UnixNano(), second.CreateTime)
	must.Len(t, 1, w.live())
}

func TestSubnetsAsPools(t *testing.T) {
	w := newWorld(t, awkward, func(c *server.Config) { c.CloudSettings.Subnets = []string{home, "subnet-far", "subnet-clash"} })
	for id, where := range map[string][2]string{"subnet-far": {"us-east-1b", "10.0.1.0/28"}, "subnet-clash": {zone, "10.0.2.0/28"}, "subnet-other": {zone, "10.0.3.0/28"}} {
		w.AddSubnet(ec2fake.Subnet{ID: id, VPC: vpc, Zone: where[0], CIDR: netip.MustParsePrefix(where[1])})
	}
	_, err := w.server.Write(t.Context(), state.IPPools.PutCommand(&structs.IPPool{Name: "mine", Network: "cni/a", Addresses: []string{"10.0.2.9"}, Prefix: 24}))
	must.NoError(t, err)
	n := w.addNode("m5.large", dedicated)
	w.await("the pools", func() bool { return len(slices.Collect(w.state().IPPools("subnet-"))) == 3 })
	pool := w.state().IPPool(home)
	must.Eq(t, []string{"10.0.0.0-10.0.0.3", "10.0.0.254-10.0.0.255"}, pool.Exclude)
	must.Eq(t, 250, w.state().PoolUsage(pool).Free)
	must.StrContains(t, w.state().IPPool("subnet-clash").Problem, `overlaps pool "mine"`)
	_, err = w.server.Write(t.Context(), state.IPPools.PutCommand(&structs.IPPool{Name: home, Network: "eni", Addresses: []string{"10.9.0.9"}, Prefix: 24}))
	must.ErrorContains(t, err, "cannot be edited")

	w.run("far", 1, `eni { subnets = ["subnet-far"] }`)
	w.awaitWaiting("far", structs.ReasonZoneMismatch)
	w.run("other", 1, `eni { subnets = ["subnet-other"] }`)
	w.awaitWaiting("other", structs.ReasonPoolNotReady)
	w.awaitSurveys()
	must.Eq(t, pool.ModifyIndex, w.state().IPPool(home).ModifyIndex, must.Sprint("a survey that finds nothing new writes nothing"))

	n.silence()
	_, err = w.server.Write(t.Context(), &state.PurgeNode{Stamp: state.NewStamp(), NodeID: n.id})
	must.NoError(t, err)
	w.await("the pools to go", func() bool { return len(slices.Collect(w.state().IPPools(""))) == 1 })
}
