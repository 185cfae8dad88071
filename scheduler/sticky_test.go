package scheduler_test

import (
	"testing"
	"time"

	"github.com/shoenig/test/must"

	structs "github.com/berth-scheduler/berth/nomad-structs"
	"github.com/berth-scheduler/berth/scheduler"
)

func TestFailedReplicaReturnsToItsData(t *testing.T) {
	hasRun := map[string]*structs.TaskState{"app": {StartedAt: time.Unix(1, 0)}}
	taken := &structs.DiskTransfer{Stage: structs.DiskTaken}
	notTaken := &structs.DiskTransfer{Stage: structs.DiskFailed}
	for name, test := range map[string]struct {
		disk    structs.EphemeralDisk
		report  structs.AllocReport
		returns bool
	}{
		"plain disk":                 {structs.EphemeralDisk{}, structs.AllocReport{TaskStates: hasRun}, false},
		"sticky disk":                {structs.EphemeralDisk{Sticky: true}, structs.AllocReport{TaskStates: hasRun}, true},
		"sticky, but it never ran":   {structs.EphemeralDisk{Sticky: true}, structs.AllocReport{}, false},
		"sticky, on a bad network":   {structs.EphemeralDisk{Sticky: true}, structs.AllocReport{Disk: taken, NetworkError: "x"}, true},
		"migrating, on a bad one":    {structs.EphemeralDisk{Migrate: true}, structs.AllocReport{Disk: taken, NetworkError: "x"}, false},
		"migrating, the copy failed": {structs.EphemeralDisk{Migrate: true}, structs.AllocReport{Disk: notTaken}, false},
	} {
		cluster, job := rackedCluster(3), jobOf(1)
		job.TaskGroups[0].EphemeralDisk = &test.disk
		failed := scheduler.Schedule(cluster, scheduler.Request{Job: job}).Place[0]
		failed.ClientStatus, failed.Vacated, failed.Released = structs.AllocClientFailed, true, true
		failed.TaskStates = test.report.TaskStates
		failed.Disk = test.report.Disk
		failed.NetworkError = test.report.NetworkError

		plan := scheduler.Schedule(cluster, scheduler.Request{Job: job, Allocs: []*structs.Allocation{failed}, Now: time.Unix(1e6, 0)})
		must.Len(t, 1, plan.Place)
		must.Eq(t, test.returns, plan.Place[0].NodeID == failed.NodeID, must.Sprint(name))
	}
}
