package aws

import (
	"context"
	"fmt"
	"net/http/httptest"
	"net/netip"
	"net/url"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/hashicorp/go-hclog"
	"github.com/shoenig/test/must"

	"github.com/berth-scheduler/berth/internal/cloud"
	"github.com/berth-scheduler/berth/internal/cloud/aws/ec2fake"
	"github.com/berth-scheduler/berth/internal/ops/simnode"
	"github.com/berth-scheduler/berth/internal/server"
	"github.com/berth-scheduler/berth/internal/server/state"
	"github.com/berth-scheduler/berth/internal/spec/jobfile"
	"github.com/berth-scheduler/berth/internal/testenv"
	structs "github.com/berth-scheduler/berth/nomad-structs"
)

// The leader's controller is tested in this package, through the real SDK, so
// that the server's own tests need not compile that.

func TestMain(m *testing.M) {
	ec2fake.SetEnvironment()
	m.Run()
}

const (
	vpc    = "vpc-1"
	zone   = "us-east-1a"
	home   = "subnet-home"
	period = time.Second
)

// awkward is how the cloud behaves unless a test needs something else.
var awkward = ec2fake.Options{PageSize: 5, Lag: 100 * time.Millisecond, Settle: 100 * time.Millisecond}

func settingsFor(endpoint string) cloud.Settings {
	return cloud.Settings{
		Provider: cloud.AWS, Region: "us-east-1", Endpoint: endpoint, QPS: 1000, Burst: 100, RefreshPeriod: period, BranchCooldown: 200 * time.Millisecond,
	}
}

func open(t *testing.T, settings cloud.Settings, metrics *cloud.Metrics) cloud.Provider {
	t.Helper()
	p, err := Open(t.Context(), settings, metrics)
	must.NoError(t, err)
	return p
}

// newCloud has one subnet, home.
func newCloud(t *testing.T, options ec2fake.Options) (*ec2fake.EC2, cloud.Settings) {
	fake := ec2fake.New(options)
	fake.AddSubnet(ec2fake.Subnet{ID: home, VPC: vpc, Zone: zone, CIDR: netip.MustParsePrefix("10.0.0.0/24")})
	endpoint := httptest.NewServer(fake)
	t.Cleanup(endpoint.Close)
	return fake, settingsFor(endpoint.URL)
}

// world is one server, simulated nodes, and the fake.
type world struct {
	*ec2fake.EC2
	t      *testing.T
	config server.Config
	server *server.Server
	nodes  int
}

func newWorld(t *testing.T, options ec2fake.Options, changes ...func(*server.Config)) *world {
	t.Parallel()
	fake, settings := newCloud(t, options)
	w := &world{EC2: fake, t: t, config: server.Config{
		DataDir: t.TempDir(), RPCAddr: testenv.OwnLoopback(), HeartbeatGrace: time.Hour,
		Cloud: open(t, settings, cloud.NewMetrics()), CloudSettings: settings,
		Logger: hclog.New(&hclog.LoggerOptions{Output: t.Output(), Level: hclog.Warn}),
	}}
	for _, change := range changes {
		change(&w.config)
	}
	w.start()
	t.Cleanup(func() { must.NoError(t, w.server.Close()) })
	return w
}

func quickLoss(config *server.Config) {
	config.MinHeartbeatTTL = time.Second
	config.HeartbeatGrace = 4 * time.Second
	config.FailoverHeartbeatTTL = 2 * time.Second
}

func (w *world) start() {
	var err error
	w.server, err = server.New(w.config)
	must.NoError(w.t, err)
	w.config.RPCAddr = w.server.RPCAddr()
	w.await("a leader", func() bool { return w.server.AwaitConsistent(w.t.Context()) == nil })
}

func (w *world) state() *state.Snapshot { return w.server.State().Snapshot() }

func (w *world) await(what string, holds func() bool) {
	w.t.Helper()
	for deadline := time.Now().Add(2 * time.Minute); !holds(); time.Sleep(20 * time.Millisecond) {
		if time.Now().After(deadline) {
			for alloc := range w.state().Allocs("") {
				w.t.Logf("%s %s %q %+v", alloc.Name(), alloc.ClientStatus, alloc.ClientDescription, alloc.ENI)
			}
			w.t.Fatalf("gave up waiting for %s", what)
		}
	}
}

// node is a simulated one on an instance of the fake.
type node struct {
	id, instance string
	silence      func()
}

var (
	dedicated = structs.NodeENI{Way: structs.ENIDedicated, Managed: true}
	branches  = structs.NodeENI{Way: structs.ENIBranch, Managed: true}
)

func (w *world) addNode(instanceType string, eni structs.NodeENI, changes ...func(*structs.Node)) *node {
	w.t.Helper()
	w.nodes++
	spec, n := simnode.Generate(w.nodes)[w.nodes-1], &node{instance: fmt.Sprintf("i-%d", w.nodes)}
	w.AddInstance(ec2fake.Instance{ID: n.instance, Type: instanceType, Subnet: home})
	n.id = spec.ID
	spec.Zone = zone
	spec.ENI = &eni
	spec.Cloud = &structs.CloudInstance{
		Provider: cloud.AWS, InstanceID: n.instance, InstanceType: instanceType, VPC: vpc, Subnet: home, SecurityGroups: []string{"sg-node"}, Disks: 1,
	}
	spec.NodeResources.Networks = append(spec.NodeResources.Networks, structs.NodeNetwork{Mode: structs.NetworkModeENI, TakesAddresses: true, NeedsAddresses: true})
	for _, change := range changes {
		change(spec)
	}
	w.simulate(n, spec)
	w.await("the node's capacity", func() bool { return w.state().Node(n.id) != nil && w.state().Node(n.id).CloudCapacity != nil })
	return n
}

func (w *world) simulate(n *node, spec *structs.Node) {
	fleet := simnode.NewFleet([]string{w.server.RPCAddr().String()}, []*structs.Node{spec}, hclog.NewNullLogger())
	ctx, cancel := context.WithCancel(w.t.Context())
	var running sync.WaitGroup
	running.Go(func() { _ = fleet.Run(ctx, func() {}) }) // A node that fails is missed by the test.
	n.silence = sync.OnceFunc(func() { cancel(); running.Wait(); fleet.Close() })
	w.t.Cleanup(n.silence)
}

func (w *world) awaitCapacity(n *node, want structs.CloudCapacity) {
	w.t.Helper()
	w.await(fmt.Sprintf("the capacity %+v", want), func() bool { return *w.state().Node(n.id).CloudCapacity == want })
}

func (w *world) awaitProblem(n *node, want string) {
	w.t.Helper()
	w.await("the problem "+want, func() bool { return strings.Contains(w.state().Node(n.id).CloudCapacity.Problem, want) })
}

func keyOf(job string) state.JobKey {
	return state.JobKey{Namespace: structs.DefaultNamespace, ID: job}
}

// run submits a service whose network block has more in it.
func (w *world) run(job string, count int, more string) {
	w.t.Helper()
	w.submit(job, structs.JobTypeService, count, "network {\nmode = \"eni\"\n"+more+"\n}")
}

func (w *world) submit(job, kind string, count int, group string) {
	w.t.Helper()
	file, err := jobfile.Parse(context.Background(), jobfile.Input{Source: fmt.Appendf(nil, `job %q {
	  type = %q
	  group "g" {
	    count = %d
	    %s
	    task "t" {
	      driver = "raw_exec"
	      config { command = "true" }
	    }
	  }
	}`, job, kind, count, group)})
	must.NoError(w.t, err)
	_, err = w.server.RegisterJob(w.t.Context(), state.RegisterJob{Job: file.Job})
	must.NoError(w.t, err)
}

func (w *world) stop(job string) {
	w.t.Helper()
	_, err := w.server.Write(w.t.Context(), &state.StopJob{Stamp: state.NewStamp(), Job: keyOf(job)})
	must.NoError(w.t, err)
}

func (w *world) allocs(job string) []*structs.Allocation {
	return slices.Collect(w.state().JobAllocs(keyOf(job)))
}

// awaitAllocs waits until exactly count allocations of a job have a status.
func (w *world) awaitAllocs(job, status string, count int) (allocs []*structs.Allocation) {
	w.t.Helper()
	w.await(fmt.Sprintf("%d allocations of %s to be %s", count, job, status), func() bool {
		allocs = slices.DeleteFunc(w.allocs(job), func(a *structs.Allocation) bool { return a.ClientStatus != status })
		return len(allocs) == count
	})
	return allocs
}

func (w *world) awaitRunning(job string, count int) []*structs.Allocation {
	w.t.Helper()
	return w.awaitAllocs(job, structs.AllocClientRunning, count)
}

func (w *world) awaitWaiting(job string, reason structs.Reason) {
	w.t.Helper()
	w.await(fmt.Sprintf("%s to wait as %s", job, reason), func() bool {
		for eval := range w.state().OpenEvals(keyOf(job)) {
			if metric := eval.FailedTGAllocs["g"]; metric != nil && slices.ContainsFunc(metric.Reasons, func(r structs.RuledOut) bool { return r.Reason == reason }) {
				return true
			}
		}
		return false
	})
}

// made returns the interfaces that were ever made for allocations, and live those that still exist.
func (w *world) made() []ec2fake.Interface {
	return slices.DeleteFunc(w.History(), func(i ec2fake.Interface) bool { return i.Tags[allocTag] == "" })
}

func (w *world) live() []ec2fake.Interface {
	return slices.DeleteFunc(w.made(), func(i ec2fake.Interface) bool { return i.Deleted })
}

func (w *world) interfaceWithID(id string) ec2fake.Interface {
	w.t.Helper()
	all := w.History()
	i := slices.IndexFunc(all, func(i ec2fake.Interface) bool { return i.ID == id })
	must.NonNegative(w.t, i)
	return all[i]
}

// mustHave checks that the cloud has what each running allocation was told it has.
func (w *world) mustHave(allocs []*structs.Allocation) {
	w.t.Helper()
	for _, alloc := range allocs {
		eni, found := alloc.ENI, w.interfaceWithID(alloc.ENI.ID)
		must.False(w.t, found.Deleted)
		must.Eq(w.t, alloc.ID, found.Tags[allocTag])
		must.Eq(w.t, alloc.Addresses[0].Address.Addr(), found.Address)
		must.Eq(w.t, eni.MAC, found.MAC)
		if eni.Way == structs.ENIBranch {
			must.Eq(w.t, fmt.Sprint(eni.TrunkID, eni.VLAN), fmt.Sprint(found.Trunk, found.VLAN))
		} else {
			must.Eq(w.t, fmt.Sprint(eni.InstanceID, eni.DeviceIndex, true), fmt.Sprint(found.Instance, found.DeviceIndex, found.DeleteOnTermination))
		}
	}
}

// awaitClean waits until all is released, by when nothing may be left.
func (w *world) awaitClean() {
	w.t.Helper()
	w.await("every release", func() bool {
		return !slices.ContainsFunc(slices.Collect(w.state().Allocs("")), func(a *structs.Allocation) bool { return a.ENI != nil && !a.Released })
	})
	must.SliceEmpty(w.t, w.live())
}

// awaitSurveys returns once several more have begun.
func (w *world) awaitSurveys() {
	w.t.Helper()
	const action = "DescribeInstances"
	enough := w.Calls(action) + 5
	w.await("more surveys", func() bool { return w.Calls(action) >= enough })
}

// failing has an action fail, without effect, until the next Intercept.
func (w *world) failing(action string, failure *ec2fake.Failure) {
	w.Intercept(func(asked string, _ url.Values, carryOut func() *ec2fake.Failure) *ec2fake.Failure {
		if asked == action {
			return failure
		}
		return carryOut()
	})
}

var (
	internalError = &ec2fake.Failure{Code: "InternalError", Message: "An internal error has occurred."}
	unauthorized  = &ec2fake.Failure{Code: "UnauthorizedOperation", Message: "You are not authorized to perform this operation."}
)
