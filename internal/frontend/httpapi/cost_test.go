package httpapi_test

import (
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"net/url"
	"os"
	"path/filepath"
	"strconv"
	"testing"

	nomad "github.com/hashicorp/nomad/api"
	"github.com/shoenig/test"
	"github.com/shoenig/test/must"

	"github.com/berth-scheduler/berth/internal/api"
	apiclient "github.com/berth-scheduler/berth/internal/api/client"
	"github.com/berth-scheduler/berth/internal/frontend/httpapi"
	"github.com/berth-scheduler/berth/internal/frontend/httpapi/apitest"
	"github.com/berth-scheduler/berth/internal/ops/simnode"
	structs "github.com/berth-scheduler/berth/nomad-structs"
)

func TestANodesAllocationsHaveTheirJobs(t *testing.T) {
	cluster, client := start(t)
	node := apitest.Node(100)
	cluster.AddPassive(t, node)
	run(t, client, newJob(`"Job":null`, 2))
	run(t, client, newJob("other", 1))
	read := func(path string, into any) {
		status, body := send(t, http.MethodGet, cluster.URL+"/v1/"+path, "")
		must.Eq(t, http.StatusOK, status)
		must.NoError(t, json.Unmarshal([]byte(body), into))
	}
	for _, query := range []string{"", "pretty", "task_groups=false"} {
		var listed []*api.Allocation
		read("node/"+node.ID+"/allocations?"+query, &listed)
		must.Len(t, 3, listed)
		for _, alloc := range listed {
			var want *api.Allocation
			read("allocation/"+alloc.ID, &want)
			if query == "task_groups=false" {
				want.Job.TaskGroups = nil
			}
			must.Eq(t, want, alloc)
		}
	}
}

// This test is not parallel, so the blocked reads that it counts are its own.
func TestABlockingQuerySleepsThroughWhatItDoesNotShow(t *testing.T) {
	server := startServers(t, 1, httpapi.Config{})[0]
	client := apiclient.Client{Address: server.url}
	node := startNode(t, server, false)
	mine, other := place(t, client, "mine"), place(t, client, "other")
	unrelated := func() {
		node.complete(t, other.ID)
		must.NoError(t, client.Put(t.Context(), "namespace/other", nil, struct{}{}, nil))
		must.NoError(t, client.Put(t.Context(), "job/mine/evaluate", nil, struct{}{}, nil))
	}
	waiting := map[string]<-chan answer{}
	for _, path := range []string{"job/mine", "job/mine/versions", "job/mine/allocations", "allocation/" + mine.ID, "namespace/default"} {
		waiting[path] = block(t, client, path)
	}
	meta, err := client.Get(t.Context(), "job/mine", nil, nil)
	must.NoError(t, err)
	awaitBlocked(t, len(waiting))
	unrelated()
	_, err = client.Get(t.Context(), "job/mine", url.Values{"index": {strconv.FormatUint(meta.Index, 10)}, "any_change": {"true"}}, nil)
	must.NoError(t, err)

	before := server.State().Snapshot().Index()
	must.NoError(t, client.Put(t.Context(), "namespace/default", nil, map[string]string{"Description": "new"}, nil))
	must.NoError(t, client.Delete(t.Context(), "job/mine", nil, nil))
	for path, done := range waiting {
		got := <-done
		must.NoError(t, got.err)
		test.Greater(t, before, got.meta.Index, test.Sprint(path))
	}
}

func TestAShownNodeCanBeSimulated(t *testing.T) {
	cluster, _ := start(t)
	node := apitest.Node(1)
	node.CSIPlugins = []structs.NodeCSIPlugin{{
		ID:         "disks",
		Controller: &structs.CSIControllerService{Problem: "it is starting", Capabilities: []string{"CONTROLLER_SERVICE", "EXPAND_VOLUME"}},
		Node: &structs.CSINodeService{
			NodeID: "i-1", MaxVolumes: 3, Topology: map[string]string{"zone": "a"}, Capabilities: []string{"STAGE_UNSTAGE_VOLUME"},
		},
	}}
	cluster.AddPassive(t, node)
	_, shown := send(t, http.MethodGet, cluster.URL+"/v1/node/"+node.ID, "")
	path := filepath.Join(t.TempDir(), "nodes.jsonl")
	must.NoError(t, os.WriteFile(path, []byte(shown), 0o600))
	read, err := simnode.ReadFile(path)
	must.NoError(t, err)
	must.Eq(t, node.CSIPlugins, read[0].CSIPlugins)
}

// BenchmarkReads leaves the network out.
func BenchmarkReads(b *testing.B) {
	cluster := apitest.Start(b)
	nodes := simnode.Generate(200)
	for _, node := range nodes {
		node.NodeResources = apitest.Node(100).NodeResources
	}
	cluster.AddPassive(b, nodes...)
	client, err := nomad.NewClient(&nomad.Config{Address: cluster.URL})
	must.NoError(b, err)
	defer client.Close()
	for i := range 100 {
		run(b, client, newJob(fmt.Sprint("job-", i), 10))
	}
	handler := httpapi.New(httpapi.Config{Server: cluster.Server, Public: true})
	for _, route := range []string{
		"jobs", "jobs?per_page=20", "jobs?filter=ID==x", "job/job-1", "job/job-1/summary", "job/job-1/evaluations",
		"allocations", "allocations?per_page=20", "allocations?filter=ID==x",
		"nodes", "nodes?filter=ID==x", "evaluations", "deployments", "capacity?per_page=25",
	} {
		b.Run(route, func(b *testing.B) {
			request := httptest.NewRequestWithContext(b.Context(), http.MethodGet, "/v1/"+route, nil)
			b.ReportAllocs()
			for b.Loop() {
				answer := &httptest.ResponseRecorder{}
				handler.ServeHTTP(answer, request)
				if answer.Code != http.StatusOK {
					b.Fatal(answer.Code)
				}
			}
		})
	}
}
