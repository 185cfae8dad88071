package state

import (
	"bytes"
	"fmt"
	"math/rand/v2"
	"net/netip"
	"reflect"
	"slices"
	"testing"

	"github.com/shoenig/test/must"

	"github.com/berth-scheduler/berth/internal/base/uuid"
	"github.com/berth-scheduler/berth/internal/feature"
	"github.com/berth-scheduler/berth/internal/resource/directory"
	structs "github.com/berth-scheduler/berth/nomad-structs"
)

func (f *fixture) openDirectory() {
	must.NoError(f.t, f.do(&SetCluster{Cluster: Cluster{ID: "c", FeatureLevel: feature.Directory}}).Err)
}

func (f *fixture) declare(namespace, job string, services ...string) {
	must.NoError(f.t, f.register(job, func(c *RegisterJob) {
		c.Job.Namespace = namespace
		for _, name := range services {
			c.Job.TaskGroups[0].Services = append(c.Job.TaskGroups[0].Services, &structs.Service{Name: name})
		}
	}).Err)
}

func (f *fixture) purge(job string) {
	must.NoError(f.t, f.do(&StopJob{Stamp: NewStamp(), Job: JobKey{structs.DefaultNamespace, job}, Purge: true}).Err)
}

// virtual returns a service's addresses as text, or "gone".
func (f *fixture) virtual(name string) string {
	if service := f.Snapshot().VirtualService(structs.DefaultNamespace, name); service != nil {
		return fmt.Sprint(service.Virtual)
	}
	return "gone"
}

func (f *fixture) setRanges(v4, v6 string) error {
	return f.do(&SetVirtualRanges{Ranges: directory.Ranges{V4: netip.MustParsePrefix(v4), V6: netip.MustParsePrefix(v6)}}).Err
}

func TestAServiceKeepsItsVirtualAddresses(t *testing.T) {
	f := newFixture(t)
	f.declare("default", "one", "API", "${JOB}-admin", "${NOMAD_META_x}")
	f.do(f.batch(1, 80))
	alloc := f.allocs()[0]
	f.offer(f.node.ID, alloc, structs.ServicePassing, "db")
	must.Eq(t, "gone", f.virtual("api"))

	f.openDirectory()
	must.Eq(t, "[245.66.0.1 fd42:6572:7468::1]", f.virtual("api"))
	must.Eq(t, "[245.66.0.2 fd42:6572:7468::2]", f.virtual("db"))
	must.Eq(t, "[245.66.0.3 fd42:6572:7468::3]", f.virtual("one-admin"))
	must.Len(t, 3, f.Snapshot().WholeDirectory().Put.Services)

	f.declare("default", "two", "api")
	f.purge("one")
	must.Eq(t, "[245.66.0.1 fd42:6572:7468::1]", f.virtual("Api"))
	must.Eq(t, "gone", f.virtual("one-admin"))

	f.offer(f.node.ID, alloc, structs.ServicePassing, "new")
	must.Eq(t, "gone", f.virtual("db"))
	must.Eq(t, "[245.66.0.4 fd42:6572:7468::4]", f.virtual("new"), must.Sprint("an address that was given up is not reused soon"))
	f.offer(f.node.ID, alloc, structs.ServicePassing, "db")
	must.Eq(t, "[245.66.0.2 fd42:6572:7468::2]", f.virtual("db"), must.Sprint("a service that returns has its old addresses"))
}

func TestVirtualRangesRunOutAndMove(t *testing.T) {
	f := newFixture(t)
	f.openDirectory()
	f.declare("default", "one", "a", "b", "c")
	must.ErrorContains(t, f.setRanges("10.9.0.0/30", "fd09::/64"), "it holds 2 services, and 3 have addresses")
	must.ErrorContains(t, f.setRanges("127.0.0.0/16", "fd09::/64"), "127.0.0.0/16 is not a subnet of addresses that can be routed")
	f.declare("default", "one", "b", "c")
	must.NoError(t, f.setRanges("10.9.0.0/30", "fd09::/64"))
	must.Eq(t, "[10.9.0.2 fd09::2]", f.virtual("b"))
	must.Eq(t, "[10.9.0.1 fd09::1]", f.virtual("c"))

	f.declare("default", "two", "d")
	must.Eq(t, "[]", f.virtual("d"))
	f.declare("default", "one", "c")
	must.Eq(t, "[10.9.0.2 fd09::2]", f.virtual("d"))
}

// Each listener is brought up to date at random times, and must then have what a new one gets.
func TestChangesAddUpToTheDirectory(t *testing.T) {
	f := newFixture(t)
	f.openDirectory()
	must.NoError(t, f.do(Namespaces.PutCommand(&structs.Namespace{Name: "other"})).Err)
	f.declare("other", "web")
	random := rand.New(rand.NewPCG(1, 2))
	pick := func(from ...string) string { return from[random.IntN(len(from))] }
	var living []*structs.Allocation
	report := func(alloc *structs.Allocation, status string) {
		address := netip.PrefixFrom(netip.AddrFrom4([4]byte{10, 96, 0, byte(2 + random.IntN(200))}), 24)
		must.NoError(t, f.do(&ReportAllocs{Stamp: NewStamp(), NodeID: f.node.ID, Reports: []structs.AllocReport{{
			ID: alloc.ID, ClientStatus: status, Vacated: status == structs.AllocClientComplete,
			Networks: []structs.AllocNetwork{{Mode: structs.NetworkModeBridge, Addresses: []netip.Prefix{address}}},
		}}}).Err)
	}
	listeners := []*directory.Directory{directory.New(), directory.New(), directory.New()}
	deltas, resegmented := 0, 0
	for step := range 1500 {
		switch action := random.IntN(8); {
		case len(living) == 0 || action == 0 && len(living) < 3:
			plans := f.batch(1, 1000+step)
			plans.Plans[0].Job.Namespace = pick("default", "other")
			plans.Plans[0].JobModifyIndex = f.Snapshot().Job(plans.Plans[0].Job).Job().JobModifyIndex
			must.MapEmpty(t, f.do(plans).Rejected)
			living = append(living, f.Snapshot().Alloc(plans.Plans[0].Groups[0].Placements[0].ID))
		case action == 1:
			report(living[0], structs.AllocClientComplete)
			living = living[1:]
		case action == 2:
			f.declare("default", pick("one", "two"), pick("a", "b", "c"))
		case action == 3:
			f.node = new(*f.node)
			f.node.Attributes = map[string]string{structs.AttrNetworkPolicy: pick("true", "false")}
			f.node.NodeResources.NodeNetworks = []structs.HostInterface{{
				Addresses: []structs.HostAddress{{Address: netip.MustParseAddr(pick("10.0.0.1", "10.0.0.2"))}},
			}}
			must.NoError(t, f.do(&RegisterNode{Stamp: Stamp{Seed: uuid.New()}, Node: f.node, SecretHash: []byte("s")}).Err)
		case action == 4:
			f.offer(f.node.ID, living[random.IntN(len(living))], pick(structs.ServicePassing, structs.ServiceCritical), pick("a", "B", "d"))
		default:
			report(living[random.IntN(len(living))], structs.AllocClientRunning)
		}
		snapshot := f.Snapshot()
		want := directory.New()
		want.Apply(snapshot.WholeDirectory())
		for i, listener := range listeners {
			if random.IntN(1+4*i) != 0 {
				continue
			}
			if change := snapshot.DirectorySince(listener.Position); change != nil {
				deltas++
				if change.AllWorkloads {
					resegmented++
				}
				listener.Apply(change)
			} else if listener.Index == 0 {
				listener.Apply(snapshot.WholeDirectory())
			}
			must.True(t, reflect.DeepEqual(want, listener), must.Sprintf("step %d:\n%+v\n%+v", step, want, listener))
		}
	}
	must.Greater(t, 500, deltas)
	must.Greater(t, 20, resegmented)
}

func TestTheDirectoryChangesOnlyWithItsEntries(t *testing.T) {
	f := newFixture(t)
	f.openDirectory()
	f.declare("default", "one", "a", "b", "c")
	f.do(f.batch(1, 80))
	alloc := f.allocs()[0]
	f.offer(f.node.ID, alloc, structs.ServiceCritical, "a", "b")
	before := f.Snapshot().DirectoryPosition()

	f.declare("default", "two", "a")
	networks := []structs.AllocNetwork{{Mode: structs.NetworkModeBridge, Addresses: []netip.Prefix{netip.MustParsePrefix("10.96.0.2/24")}}}
	f.do(&ReportAllocs{NodeID: f.node.ID, Reports: []structs.AllocReport{{ID: alloc.ID, ClientStatus: "running", Networks: networks}}})
	must.Eq(t, before, f.Snapshot().DirectoryPosition(), must.Sprint("workloads are not listed while nothing is forbidden"))

	f.offer(f.node.ID, alloc, structs.ServiceCritical, "a")
	change := f.Snapshot().DirectorySince(before)
	must.Eq(t, directory.Entries{}, change.Put)
	must.Eq(t, directory.Removals{Instances: []directory.InstanceKey{
		{Service: directory.KeyOf("default", "b"), ID: structs.ServiceIDPrefix(alloc.ID) + "b"},
	}}, change.Removed)
	before.Term++
	must.Nil(t, f.Snapshot().DirectorySince(before), must.Sprint("an entry that a recovery has replaced"))

	var saved bytes.Buffer
	must.NoError(t, f.Snapshot().Save(&saved))
	restored := New()
	must.NoError(t, restored.Restore(&saved))
	must.Eq(t, f.Snapshot().DirectoryPosition(), restored.Snapshot().DirectoryPosition())
	must.True(t, restored.Snapshot().HasWorkloads())
	must.True(t, slices.EqualFunc(f.Snapshot().WholeDirectory().Put.Services, restored.Snapshot().WholeDirectory().Put.Services,
		func(a, b *directory.Service) bool { return reflect.DeepEqual(a, b) }))
}
