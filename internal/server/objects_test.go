package server

import (
	"slices"
	"testing"

	"github.com/shoenig/test/must"

	"github.com/berth-scheduler/berth/internal/base/errkind"
	"github.com/berth-scheduler/berth/internal/server/state"
	"github.com/berth-scheduler/berth/internal/transport/rpc"
	structs "github.com/berth-scheduler/berth/nomad-structs"
)

func outcomeOf[T any](_ T, err error) error { return err }

func TestTokensAndPoliciesAreChangedAndDeleted(t *testing.T) {
	s, ctx := start(t, Config{}), t.Context()
	must.NoError(t, outcomeOf(s.Write(ctx, state.Policies.PutCommand(&structs.ACLPolicy{Name: "read", Rules: `node { policy = "read" }`}))))
	must.NoError(t, outcomeOf(s.CreateToken(ctx, structs.ACLToken{Name: "a", Type: "client", Policies: []string{"read"}})))
	id := slices.Collect(s.State().Snapshot().Tokens(""))[0].Token.AccessorID

	must.NoError(t, outcomeOf(s.Write(ctx, &state.UpdateToken{AccessorID: id, Name: "b", Type: "management"})))
	must.Eq(t, "management", slices.Collect(s.State().Snapshot().Tokens(""))[0].Token.Type)
	must.NoError(t, outcomeOf(s.Write(ctx, &state.DeleteToken{AccessorID: id})))
	must.Eq(t, errkind.NotFound, errkind.KindOf(outcomeOf(s.Write(ctx, &state.DeleteToken{AccessorID: id}))))
	must.NoError(t, outcomeOf(s.Write(ctx, state.Policies.DeleteCommand("", "read"))))
	must.Nil(t, s.State().Snapshot().Policy("read"))
}

func TestANamespaceIsDeletedOnlyWithoutJobs(t *testing.T) {
	s, ctx := start(t, Config{}), t.Context()
	must.NoError(t, outcomeOf(s.Write(ctx, state.Namespaces.PutCommand(&structs.Namespace{Name: "team"}))))
	job := testJob("web", 1)
	job.Namespace = "team"
	must.NoError(t, outcomeOf(s.RegisterJob(ctx, state.RegisterJob{Job: job})))
	eventually(t, func() bool {
		return s.State().Snapshot().Job(state.JobKey{Namespace: "team", ID: "web"}).Summary.Summary["g"].Queued == 1
	})
	must.Error(t, outcomeOf(s.Write(ctx, state.Namespaces.DeleteCommand("", "team"))))
	purge := &state.StopJob{Stamp: state.NewStamp(), Job: state.JobKey{Namespace: "team", ID: "web"}, Purge: true}
	must.NoError(t, outcomeOf(s.Write(ctx, purge)))
	must.NoError(t, outcomeOf(s.Write(ctx, state.Namespaces.DeleteCommand("", "team"))))
	must.Nil(t, s.State().Snapshot().Namespace("team"))
}

func TestRegisteringKeepsCountsAndChecksTheIndex(t *testing.T) {
	s, ctx := start(t, Config{}), t.Context()
	run(t, s, "web", 2)
	index := s.State().Snapshot().Job(keyOf("web")).Job().JobModifyIndex
	register := func(expect uint64) error {
		job := testJob("web", 5)
		job.Meta = map[string]string{"version": "2"}
		return outcomeOf(s.RegisterJob(ctx, state.RegisterJob{Job: job, ExpectIndex: &expect, PreserveCounts: true}))
	}
	must.ErrorContains(t, register(0), "job already exists")
	must.ErrorContains(t, register(index+1), "conflicting job modify index")
	must.NoError(t, register(index))
	stored := s.State().Snapshot().Job(keyOf("web")).Job()
	must.Eq(t, 1, stored.Version)
	must.Eq(t, 2, *stored.TaskGroups[0].Count)
}

func TestAnOperatorDeletesAServiceInstance(t *testing.T) {
	s, ctx := start(t, Config{}), t.Context()
	node, job := join(t, s), testJob("web", 1)
	job.TaskGroups[0].Services = []*structs.Service{{Name: "web"}}
	before := node.watch(0)
	must.NoError(t, outcomeOf(s.RegisterJob(ctx, state.RegisterJob{Job: job})))
	alloc := node.watch(before.Index).Allocs[0]
	instance := structs.ServiceRegistration{ID: structs.ServiceIDPrefix(alloc.ID) + "web", ServiceName: "web", Status: structs.ServicePassing}
	reports := []structs.ServiceReport{{AllocID: alloc.ID, Services: []structs.ServiceRegistration{instance}}}
	request := &rpc.ServicesRequest{Credentials: node.Credentials, Reports: reports}
	must.NoError(t, outcomeOf(rpc.ReportServices.Call(ctx, node.client, request)))

	must.NoError(t, outcomeOf(s.Write(ctx, &state.DeleteService{Namespace: structs.DefaultNamespace, Name: "web", ID: instance.ID})))
	must.SliceEmpty(t, slices.Collect(s.State().Snapshot().AllocServices(alloc.ID)))
}
