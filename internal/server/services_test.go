package server

import (
	"testing"

	"github.com/shoenig/test/must"

	"github.com/berth-scheduler/berth/internal/base/errkind"
	"github.com/berth-scheduler/berth/internal/server/state"
	"github.com/berth-scheduler/berth/internal/transport/rpc"
	structs "github.com/berth-scheduler/berth/nomad-structs"
)

func TestANodeRegistersOnlyWhatTheJobDeclares(t *testing.T) {
	s := start(t, Config{})
	node, job := join(t, s), testJob("web", 1)
	job.TaskGroups[0].Services = []*structs.Service{{Name: "web"}, {Name: "shard-${NOMAD_ALLOC_INDEX}-db"}}
	before := node.watch(0)
	_, err := s.RegisterJob(t.Context(), state.RegisterJob{Job: job})
	must.NoError(t, err)
	alloc := node.watch(before.Index).Allocs[0]

	foreign := structs.ServiceRegistration{ID: "foreign", ServiceName: "web", Status: structs.ServicePassing}
	report := structs.ServiceReport{AllocID: alloc.ID, Services: []structs.ServiceRegistration{foreign}}
	for _, name := range []string{"vault", "shard-0", "shard-\x00-db", "shard-0-db", "shard-0-db", "web", "shard-1-db"} {
		report.Services = append(report.Services, structs.ServiceRegistration{
			ID: structs.ServiceIDPrefix(alloc.ID) + name, ServiceName: name, Status: structs.ServicePassing, Meta: map[string]string{"k": "v"},
		})
	}
	request := &rpc.ServicesRequest{Credentials: node.Credentials, Reports: []structs.ServiceReport{report}}
	_, err = rpc.ReportServices.Call(t.Context(), node.client, request)
	must.NoError(t, err)
	var names []string
	for registration := range s.State().Snapshot().AllocServices(alloc.ID) {
		names = append(names, registration.ServiceName)
	}
	must.Eq(t, []string{"shard-0-db", "web"}, names)

	lookup := &rpc.LookupRequest{Credentials: node.Credentials, Namespace: "Default", Name: "WEB"}
	found, err := rpc.LookupService.Call(t.Context(), node.client, lookup)
	must.NoError(t, err)
	must.Len(t, 1, found.Services)
	must.MapEmpty(t, found.Services[0].Meta)
	lookup.Credentials.Secret = "wrong"
	_, err = rpc.LookupService.Call(t.Context(), node.client, lookup)
	must.Eq(t, errkind.Forbidden, errkind.KindOf(err))
}
