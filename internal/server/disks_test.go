package server

import (
	"io"
	"net/http"
	"testing"
	"time"

	"github.com/shoenig/test/must"

	"github.com/berth-scheduler/berth/internal/base/errkind"
	"github.com/berth-scheduler/berth/internal/feature"
	"github.com/berth-scheduler/berth/internal/server/state"
	"github.com/berth-scheduler/berth/internal/transport/rpc"
	structs "github.com/berth-scheduler/berth/nomad-structs"
)

func TestOnlyTheSuccessorsNodeGetsADisk(t *testing.T) {
	s := start(t, Config{})
	joinCurrent := func() *testNode {
		node := join(t, s)
		node.Node.FeatureLevel = feature.Latest
		must.NoError(t, node.register())
		return node
	}
	report := func(node *testNode, report structs.AllocReport) {
		request := &rpc.ReportRequest{Credentials: node.Credentials, Reports: []structs.AllocReport{report}}
		_, err := rpc.Report.Call(t.Context(), node.client, request)
		must.NoError(t, err)
	}
	allocOn := func(node *testNode) *structs.Allocation {
		eventually(t, func() bool { return len(node.watch(0).Allocs) > 0 })
		return node.watch(0).Allocs[0]
	}
	eventually(t, func() bool { return s.State().Snapshot().Has(feature.DiskMigration) })
	source, job := joinCurrent(), testJob("db", 1)
	echo := http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { _, _ = io.WriteString(w, r.RequestURI) })
	go func() { _ = http.Serve(source.client.HTTPListener(), echo) }()
	job.TaskGroups[0].EphemeralDisk = &structs.EphemeralDisk{Migrate: true}
	_, err := s.RegisterJob(t.Context(), state.RegisterJob{Job: job})
	must.NoError(t, err)
	original := allocOn(source)
	hasRun := map[string]*structs.TaskState{"t": {StartedAt: time.Now()}}
	_, err = s.Write(t.Context(), &state.SetEligibility{NodeID: source.Node.ID, Eligibility: structs.NodeIneligible})
	must.NoError(t, err)
	target := joinCurrent()
	report(source, structs.AllocReport{ID: original.ID, ClientStatus: structs.AllocClientComplete, TaskStates: hasRun})
	successor, stranger := allocOn(target), joinCurrent()

	valid := rpc.CopyRequest{Credentials: target.Credentials, AllocID: successor.ID, FromAlloc: original.ID, Resume: "here"}
	mustRefuse := func(edit func(*rpc.CopyRequest)) {
		t.Helper()
		request := valid
		edit(&request)
		_, err := target.client.OpenCopy(t.Context(), &request)
		must.Eq(t, errkind.Forbidden, errkind.KindOf(err))
	}
	mustRefuse(func(*rpc.CopyRequest) {}) // the original is not released yet
	report(source, structs.AllocReport{ID: original.ID, ClientStatus: structs.AllocClientComplete, TaskStates: hasRun, Vacated: true})
	mustRefuse(func(r *rpc.CopyRequest) { r.Credentials = stranger.Credentials })
	mustRefuse(func(r *rpc.CopyRequest) { r.Credentials.Secret = "wrong" })
	mustRefuse(func(r *rpc.CopyRequest) { r.FromAlloc = successor.ID })

	stream, err := target.client.OpenCopy(t.Context(), &valid)
	must.NoError(t, err)
	defer stream.Close()
	got, err := io.ReadAll(stream)
	must.NoError(t, err)
	must.Eq(t, rpc.DiskPath+original.ID+"?resume=here&task=t", string(got))

	taken := &structs.DiskTransfer{Stage: structs.DiskTaken, FromAlloc: original.ID}
	report(target, structs.AllocReport{ID: successor.ID, ClientStatus: structs.AllocClientPending, Disk: taken})
	mustRefuse(func(*rpc.CopyRequest) {})
}
