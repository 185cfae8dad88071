package state

import (
	"bytes"
	"slices"
	"testing"
	"testing/synctest"

	"github.com/shoenig/test/must"

	"github.com/berth-scheduler/berth/internal/base/errkind"
	"github.com/berth-scheduler/berth/internal/base/uuid"
	structs "github.com/berth-scheduler/berth/nomad-structs"
)

func (f *fixture) offer(nodeID string, alloc *structs.Allocation, status string, names ...string) {
	report := structs.ServiceReport{AllocID: alloc.ID}
	for _, name := range names {
		report.Services = append(report.Services, structs.ServiceRegistration{
			ID: structs.ServiceIDPrefix(alloc.ID) + name, ServiceName: name, Status: status, Namespace: "forged", JobID: "forged",
		})
	}
	must.NoError(f.t, f.do(&ReportServices{NodeID: nodeID, Reports: []structs.ServiceReport{report}}).Err)
}

func (f *fixture) registered() []*structs.ServiceRegistration {
	return slices.Collect(f.Snapshot().Services(AllNamespaces))
}

func TestAServiceReportReplacesTheLast(t *testing.T) {
	f := newFixture(t)
	f.do(f.batch(1, 80))
	alloc := f.allocs()[0]
	f.offer(f.node.ID, alloc, structs.ServiceCritical, "API", "db", "old")
	first := f.Snapshot().Index()
	f.offer(f.node.ID, alloc, structs.ServiceCritical, "API", "db", "old")
	must.Eq(t, first, f.Snapshot().IndexOf(ServicesTopic))

	f.offer(f.node.ID, alloc, structs.ServiceCritical, "API", "db")
	must.Len(t, 2, f.registered())
	must.Eq(t, first, f.Snapshot().ServiceIndex(web.Namespace, "db"))
	must.Eq(t, f.Snapshot().Index(), f.Snapshot().ServiceIndex(web.Namespace, "old"))

	f.offer(f.node.ID, alloc, structs.ServicePassing, "API")
	var saved bytes.Buffer
	must.NoError(t, f.Snapshot().Save(&saved))
	restored := New()
	must.NoError(t, restored.Restore(&saved))
	must.Eq(t, []*structs.ServiceRegistration{{
		ID: structs.ServiceIDPrefix(alloc.ID) + "API", ServiceName: "API", Namespace: web.Namespace, JobID: web.ID, AllocID: alloc.ID,
		NodeID: f.node.ID, Meta: map[string]string{}, Status: structs.ServicePassing, CreateIndex: first, ModifyIndex: f.Snapshot().Index(),
	}}, slices.Collect(restored.Snapshot().Service(web.Namespace, "api")))

	remove := &DeleteService{Namespace: web.Namespace, Name: "API", ID: f.registered()[0].ID}
	must.NoError(t, f.do(remove).Err)
	must.Eq(t, errkind.NotFound, errkind.KindOf(f.do(remove).Err))
}

func TestServicesLastOnlyWhileTheirAllocationServes(t *testing.T) {
	for name, end := range map[string]func(*structs.Allocation) Command{
		"stopped": func(a *structs.Allocation) Command { return &StopAlloc{Stamp: Stamp{Seed: uuid.New()}, ID: a.ID} },
		"purged": func(a *structs.Allocation) Command {
			return &PurgeNode{Stamp: Stamp{Seed: uuid.New()}, NodeID: a.NodeID}
		},
		"failed": func(a *structs.Allocation) Command {
			return &ReportAllocs{
				Stamp: Stamp{Seed: uuid.New()}, NodeID: a.NodeID,
				Reports: []structs.AllocReport{{ID: a.ID, ClientStatus: structs.AllocClientFailed}},
			}
		},
	} {
		t.Run(name, func(t *testing.T) {
			f := newFixture(t)
			f.do(f.batch(1, 80))
			alloc := f.allocs()[0]
			f.offer(f.node.ID, alloc, structs.ServicePassing, "api", "db")
			must.Len(t, 2, f.registered())
			must.NoError(t, f.do(end(alloc)).Err)
			must.SliceEmpty(t, f.registered())
			must.Eq(t, f.Snapshot().Index(), f.Snapshot().IndexOf(ServicesTopic))

			must.NoError(t, f.do(&RegisterNode{Node: f.node, SecretHash: []byte("s")}).Err)
			f.offer(f.node.ID, alloc, structs.ServicePassing, "api")
			must.SliceEmpty(t, f.registered())
		})
	}
}

func TestOnlyItsOwnServiceWakesAQuery(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newFixture(t)
		f.do(f.batch(1, 80))
		topic, held := ServiceTopic(web.Namespace, "DB"), []string{"api"}
		for _, next := range [][]string{{"api", "db"}, {"api"}} {
			woken, seen := make(chan *Snapshot, 1), f.Snapshot().IndexOf(topic)
			go func() { woken <- f.Wait(t.Context(), topic, seen) }()
			synctest.Wait()
			f.offer(f.node.ID, f.allocs()[0], structs.ServicePassing, append(held, "other")...)
			synctest.Wait()
			must.Zero(t, len(woken))
			f.offer(f.node.ID, f.allocs()[0], structs.ServicePassing, next...)
			must.Eq(t, f.Snapshot().Index(), (<-woken).IndexOf(topic))
			held = next
		}
	})
}

func TestANodeRegistersOnlyItsOwnServices(t *testing.T) {
	f := newFixture(t)
	f.do(f.batch(1, 80))
	other := &structs.Node{ID: uuid.New(), NodePool: structs.DefaultNodePool}
	must.NoError(t, f.do(&RegisterNode{Node: other, SecretHash: []byte("o")}).Err)
	f.offer(f.node.ID, f.allocs()[0], structs.ServicePassing, "api")
	f.offer(other.ID, f.allocs()[0], structs.ServicePassing, "db")
	must.Len(t, 1, f.registered())
	must.Eq(t, "api", f.registered()[0].ServiceName)
}
