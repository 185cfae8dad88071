package httpapi_test

import (
	"encoding/json"
	"testing"
	"time"

	"github.com/shoenig/test/must"
	"github.com/shoenig/test/wait"

	"github.com/berth-scheduler/berth/internal/api"
	apiclient "github.com/berth-scheduler/berth/internal/api/client"
	"github.com/berth-scheduler/berth/internal/frontend/httpapi"
	"github.com/berth-scheduler/berth/internal/frontend/httpapi/apitest"
	structs "github.com/berth-scheduler/berth/nomad-structs"
)

func TestADrainsHoldsHideJobsOfOtherNamespaces(t *testing.T) {
	t.Parallel()
	cluster, node := apitest.StartWith(t, httpapi.Config{ACLEnabled: true}), apitest.Node(0)
	cluster.AddPassive(t, node)
	root := bootstrap(t, cluster.URL)
	job := json.RawMessage(`{"Job": {"ID": "report", "Type": "batch", "TaskGroups": [{"Name": "g",
		"Tasks": [{"Name": "t", "Driver": "raw_exec", "Config": {"command": "true"}}]}]}}`)
	must.NoError(t, root.Put(t.Context(), "jobs", nil, job, nil))
	var allocID string
	must.Wait(t, wait.InitialSuccess(wait.Timeout(time.Minute), wait.Gap(10*time.Millisecond), wait.BoolFunc(func() bool {
		for alloc := range cluster.Server.State().Snapshot().Allocs("") {
			allocID = alloc.ID
		}
		return allocID != ""
	})))
	must.NoError(t, root.Put(t.Context(), "node/"+node.ID+"/drain", nil, api.NodeDrainRequest{DrainSpec: &api.DrainSpec{}}, nil))
	holdFor := func(client apiclient.Client) structs.DrainHold {
		var shown api.Node
		_, err := client.Get(t.Context(), "node/"+node.ID, nil, &shown)
		must.NoError(t, err)
		must.Len(t, 1, shown.DrainStrategy.Holds)
		return shown.DrainStrategy.Holds[0]
	}
	must.Eq(t, "report.g[0]", holdFor(root).AllocName)
	operator := apiclient.Client{Address: cluster.URL, Token: issue(t, root, `node { policy = "read" }`).SecretID}
	hidden := structs.DrainHold{AllocID: allocID, Cause: structs.DrainBatchRunning, Message: "the details need read-job"}
	must.Eq(t, hidden, holdFor(operator))
}
