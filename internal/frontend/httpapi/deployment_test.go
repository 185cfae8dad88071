package httpapi_test

import (
	"testing"
	"time"

	nomad "github.com/hashicorp/nomad/api"
	"github.com/shoenig/test/must"

	"github.com/berth-scheduler/berth/internal/frontend/httpapi/apitest"
)

func TestADeploymentThatOnlyWaitsForRoomShowsNoDeadline(t *testing.T) {
	cluster, client := start(t)
	cluster.AddPassive(t, apitest.Node(1))
	job := newJob("web", 2)
	job.Update = &nomad.UpdateStrategy{MaxParallel: new(1), HealthCheck: new("manual")}
	id := run(t, client, job).DeploymentID
	deadlines := func() []time.Time {
		one, _, err := client.Deployments().Info(id, nil)
		must.NoError(t, err)
		latest, _, err := client.Jobs().LatestDeployment("web", nil)
		must.NoError(t, err)
		all, _, err := client.Deployments().List(nil)
		must.NoError(t, err)
		return []time.Time{
			one.TaskGroups["app"].RequireProgressBy, latest.TaskGroups["app"].RequireProgressBy,
			all[0].TaskGroups["app"].RequireProgressBy,
		}
	}
	for _, deadline := range deadlines() {
		must.False(t, deadline.IsZero())
	}

	allocs, _, err := client.Deployments().Allocations(id, nil)
	must.NoError(t, err)
	must.Len(t, 1, allocs)
	_, _, err = client.Deployments().SetAllocHealth(id, []string{allocs[0].ID}, nil, nil)
	must.NoError(t, err)
	must.Eq(t, make([]time.Time, 3), deadlines())
}
