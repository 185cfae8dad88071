package httpapi_test

import (
	"context"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	nomad "github.com/hashicorp/nomad/api"
	"github.com/shoenig/test/must"

	"github.com/berth-scheduler/berth/internal/api"
	apiclient "github.com/berth-scheduler/berth/internal/api/client"
	"github.com/berth-scheduler/berth/internal/frontend/httpapi"
	"github.com/berth-scheduler/berth/internal/frontend/httpapi/apitest"
	structs "github.com/berth-scheduler/berth/nomad-structs"
)

func start(t *testing.T) (*apitest.Cluster, *nomad.Client) {
	t.Parallel()
	cluster := apitest.Start(t)
	client, err := nomad.NewClient(&nomad.Config{Address: cluster.URL})
	must.NoError(t, err)
	t.Cleanup(client.Close)
	return cluster, client
}

func newJob(id string, count int) *nomad.Job {
	group := nomad.NewTaskGroup("app", count).AddTask(nomad.NewTask("main", "raw_exec").SetConfig("command", "/bin/true"))
	group.Networks = []*nomad.NetworkResource{{Mode: "cni/small", DynamicPorts: []nomad.Port{{Label: "http", To: 80}}}}
	return (&nomad.Job{ID: &id}).AddTaskGroup(group)
}

// run registers a job and returns its evaluation once that is done.
func run(t testing.TB, client *nomad.Client, job *nomad.Job) *nomad.Evaluation {
	t.Helper()
	result, _, err := client.Jobs().Register(job, nil)
	must.NoError(t, err)
	for query := (&nomad.QueryOptions{}); ; {
		eval, meta, err := client.Evaluations().Info(result.EvalID, query)
		must.NoError(t, err)
		if eval.Status != structs.EvalStatusPending {
			return eval
		}
		query.WaitIndex = meta.LastIndex
	}
}

func send(t testing.TB, method, url, body string, headers ...string) (int, string) {
	t.Helper()
	request, err := http.NewRequestWithContext(t.Context(), method, url, strings.NewReader(body))
	must.NoError(t, err)
	for i := 0; i < len(headers); i += 2 {
		request.Header.Set(headers[i], headers[i+1])
	}
	if host := request.Header.Get("Host"); host != "" {
		request.Host = host
	}
	response, err := http.DefaultClient.Do(request)
	must.NoError(t, err)
	defer response.Body.Close()
	text, err := io.ReadAll(response.Body)
	must.NoError(t, err)
	return response.StatusCode, string(text)
}

func TestLifeOfAJob(t *testing.T) {
	cluster, client := start(t)
	node := apitest.Node(2)
	cluster.AddPassive(t, node)
	const id = "team/../web?#%/summary"
	jobs := client.Jobs()

	plan, _, err := jobs.Plan(newJob(id, 3), true, nil)
	must.NoError(t, err)
	must.Eq(t, 3, plan.Annotations.DesiredTGUpdates["app"].Place)
	must.Eq(t, []string{"forces create"}, plan.Diff.TaskGroups[0].Tasks[0].Annotations)
	must.MapLen(t, 1, plan.FailedTGAllocs["app"].DimensionExhausted)

	eval := run(t, client, newJob(id, 3))
	must.Eq(t, eval.BlockedEval, eval.RelatedEvals[0].ID)
	summary, _, err := jobs.Summary(id, nil)
	must.NoError(t, err)
	must.Eq(t, nomad.TaskGroupSummary{Starting: 2, Queued: 1}, summary.Summary["app"])

	own := apiclient.Client{Address: cluster.URL}
	var explanation api.JobExplanation
	_, err = own.Get(t.Context(), api.JobPath(id)+"/explain", nil, &explanation)
	must.NoError(t, err)
	must.Eq(t, 3, explanation.Groups[0].Wanted)
	must.Eq(t, 1, explanation.Groups[0].Waiting)
	must.Eq(t, structs.ReasonPoolExhausted, explanation.Groups[0].Reasons[0].Reason)
	var shown api.Node
	_, err = own.Get(t.Context(), "node/"+node.ID, nil, &shown)
	must.NoError(t, err)
	must.SliceContains(t, shown.NodeResources.Networks, api.NodeNetwork{
		Mode: "cni/small", Ready: true, AddressesUsed: 2, AddressCapacity: new(int64(2)),
	})

	stubs, _, err := client.Evaluations().Allocations(eval.ID, nil)
	must.NoError(t, err)
	must.Len(t, 2, stubs)
	alloc, _, err := client.Allocations().Info(stubs[0].ID, nil)
	must.NoError(t, err)
	must.Eq(t, id, *alloc.Job.ID)
	must.Eq(t, node.Name, alloc.NodeName)
	var legacy api.Allocation
	_, err = own.Get(t.Context(), "allocation/"+alloc.ID, nil, &legacy)
	must.NoError(t, err)
	must.Eq(t, 300, legacy.TaskResources["main"].MemoryMB)
	must.Eq(t, alloc.AllocatedResources.Shared.Ports[0].Value, legacy.Resources.Networks[0].DynamicPorts[0].Value)

	_, _, err = jobs.Scale(id, "app", new(1), "less", false, nil, nil)
	must.NoError(t, err)
	scale, _, err := jobs.ScaleStatus(id, nil)
	must.NoError(t, err)
	must.Eq(t, "less", scale.TaskGroups["app"].Events[0].Message)
	versions, diffs, _, err := jobs.Versions(id, true, nil)
	must.NoError(t, err)
	must.Len(t, 2, versions)
	must.Eq(t, "1", diffs[0].TaskGroups[0].Fields[0].New)

	_, _, err = jobs.EnforceRegister(versions[0], 1, nil)
	must.ErrorContains(t, err, "409 (Enforcing job modify index")
	_, _, err = jobs.Deregister(id, true, nil)
	must.NoError(t, err)
	_, _, err = jobs.Info(id, nil)
	must.ErrorContains(t, err, "404 (job not found)")
}

func TestJobWithNomadsDefaultsIsAccepted(t *testing.T) {
	_, client := start(t)
	job := newJob("web", 1)
	job.Canonicalize()
	job.Update, job.TaskGroups[0].Update, job.TaskGroups[0].Migrate = nil, nil, nil // refused by name
	validation, _, err := client.Jobs().Validate(job, nil)
	must.NoError(t, err)
	must.Eq(t, "", validation.Error)

	job.TaskGroups[0].Count, job.Type = new(-1), new("cron")
	validation, _, err = client.Jobs().Validate(job, nil)
	must.NoError(t, err)
	must.GreaterEq(t, 2, len(validation.ValidationErrors))
}

func TestLists(t *testing.T) {
	cluster, client := start(t)
	cluster.AddPassive(t, apitest.Node(10))
	_, err := client.Namespaces().Register(&nomad.Namespace{Name: "a"}, nil)
	must.NoError(t, err)
	other := newJob("zed", 1)
	other.Namespace = new("a")
	for _, job := range []*nomad.Job{newJob("web", 2), newJob("api", 1), other} {
		run(t, client, job)
	}
	ids := func(query nomad.QueryOptions) (ids []string) {
		stubs, meta, err := client.Jobs().List(&query)
		must.NoError(t, err)
		for _, stub := range stubs { // which the client has sorted by ID
			ids = append(ids, stub.ID)
		}
		return append(ids, meta.NextToken)
	}
	must.Eq(t, []string{"api", "web", ""}, ids(nomad.QueryOptions{}))
	must.Eq(t, []string{"api", "zed", "default.web"}, ids(nomad.QueryOptions{Namespace: "*", PerPage: 2}))
	must.Eq(t, []string{"api", "zed", ""}, ids(nomad.QueryOptions{Namespace: "*", Reverse: true, NextToken: "default.api"}))
	must.Eq(t, []string{"web", ""}, ids(nomad.QueryOptions{Prefix: "w"}))
	must.Eq(t, []string{"api", ""}, ids(nomad.QueryOptions{Filter: `ID == "api" and Periodic is nil`}))
	must.Eq(t, []string{"web", ""}, ids(nomad.QueryOptions{Filter: `JobSummary.Summary.app.Starting == 2`}))

	allocs, _, err := client.Allocations().List(&nomad.QueryOptions{Filter: `Job.Name == "web"`})
	must.NoError(t, err)
	must.Len(t, 2, allocs)
	found, _, err := client.Allocations().PrefixList(allocs[0].ID[:7])
	must.NoError(t, err)
	must.Len(t, 1, found)
	matches, _, err := client.Search().PrefixSearch("w", "all", nil)
	must.NoError(t, err)
	must.Eq(t, []string{"web"}, matches.Matches["jobs"])
}

func TestBlockingQuery(t *testing.T) {
	_, client := start(t)
	_, first, err := client.Namespaces().List(nil)
	must.NoError(t, err)
	_, unchanged, err := client.Namespaces().List(&nomad.QueryOptions{WaitIndex: first.LastIndex, WaitTime: time.Millisecond})
	must.NoError(t, err)
	must.Eq(t, first.LastIndex, unchanged.LastIndex)

	answer := make(chan []*nomad.Namespace)
	go func() {
		namespaces, _, _ := client.Namespaces().List(&nomad.QueryOptions{WaitIndex: first.LastIndex})
		answer <- namespaces
	}()
	_, err = client.NodePools().Register(&nomad.NodePool{Name: "unrelated"}, nil)
	must.NoError(t, err)
	_, err = client.Namespaces().Register(&nomad.Namespace{Name: "new"}, nil)
	must.NoError(t, err)
	must.Len(t, 2, <-answer)
}

func TestAnswers(t *testing.T) {
	cluster, client := start(t)
	run(t, client, newJob("a/b", 1))
	const (
		nobody = "00000000-0000-0000-0000-000000000000"
		groups = `"TaskGroups":[{"Name":"g","Tasks":[{"Name":"t","Driver":"raw_exec","Config":{"command":"x"}`
	)
	for _, c := range []struct {
		call, body string
		status     int
		text       string
	}{
		{"GET job/a/b/summary?pretty", "", 200, "\n    \"JobID\": \"a/b\""},
		{"GET job/none", "", 404, "job not found"},
		{"GET job/none/allocations", "", 200, "[]"},
		{"GET job/none/deployment", "", 200, "null"},
		{"DELETE job/none", "", 200, `"EvalID":""`},
		{"DELETE job/a/b?purge=maybe", "", 400, `purge="maybe"`},
		{"DELETE job/a/b?namespace=*", "", 400, "one namespace"},
		{"POST job/a/b/evaluate", "", 200, "EvalID"},
		{"PUT job/a/b/scale", `{"Count":2}`, 400, "names no group"},
		{"GET job/a/b/submission?version=0", "", 404, "job source not found"},
		{"GET jobs?namespace=none", "", 200, "[]"},
		{"GET jobs?region=mars", "", 400, `unknown region "mars"`},
		{"GET jobs?index=x", "", 400, `index="x"`},
		{"GET jobs?wait=5", "", 400, `wait="5"`},
		{"GET jobs?per_page=-1", "", 400, "per_page"},
		{"GET jobs?filter=ID+is", "", 400, "cannot read the filter"},
		{"GET jobs?filter=Colour==1", "", 400, "Colour"},
		{"GET jobs?filter=Periodic+matches+a", "", 400, "is not nil"},
		{"GET allocations?next_token=x", "", 400, "next_token"},
		{"GET allocations?prefix=zz", "", 200, "[]"},
		{"GET allocation/" + nobody, "", 404, "alloc not found"},
		{"GET allocation/0000", "", 400, "not a whole alloc ID"},
		{"GET client/fs/logs/" + nobody, "", 404, "alloc not found"},
		{"GET client/stats", "", 400, "node_id"},
		{"GET node/pool/none", "", 404, "node pool not found"},
		{"GET nowhere", "", 404, "no route /v1/nowhere"},
		{"PUT job/a/b/revert", `{"JobVersion":0}`, 400, "is the current one"},
		{"DELETE jobs", "", 405, "Invalid method"},
		{"GET agent/health", "", 200, `{"server":{"ok":true`},
		{"GET agent/health?type=client", "", 500, "client not enabled"},
		{"PUT jobs", "", 400, "no body"},
		{"PUT jobs", "{}", 400, "has no job"},
		{"PUT jobs", "{} {}", 400, "not valid JSON"},
		{"PUT jobs", `{"ID":"x"}`, 400, `inside {"Job"`},
		{"PUT jobs", `{"Job":{"ID":"x"}}`, 400, "group"},
		{"PUT jobs", `{"Job":{"Priority":"high"}}`, 400, "Job.Priority must be a number"},
		{"PUT job/y", `{"Job":{"ID":"x"}}`, 400, `the path names job "y"`},
		{"PUT jobs", `{"Job":{"ID":"x",` + groups + `,"Leeder":true}]}]}}`, 400, "Job.TaskGroups[0].Tasks[0].Leeder; did you mean Leader?"},
		{"PUT jobs", `{"Job":{"ID":"x",` + groups + `,"Future":null}]}]}}`, 200, "EvalID"},
		{"PUT jobs", `{"Job":{"ID":"x","TaskGroups":[null,{"Name":"g","Volumes":{"v":null},"Tasks":[null]}]}}`, 400, "task"},
		{"PUT jobs/parse", `{"JobHCL":"job \"x\" { priority = 7 }"}`, 200, `"Priority":7`},
		{"PUT jobs/parse", `{"JobHCL":"job \"x\" { name = file(\"api_test.go\") }"}`, 400, "file"},
	} {
		method, path, _ := strings.Cut(c.call, " ")
		status, text := send(t, method, cluster.URL+"/v1/"+path, c.body)
		if status != c.status || !strings.Contains(text, c.text) {
			t.Errorf("%s %s: got %d %q, want %d with %q", c.call, c.body, status, text, c.status, c.text)
		}
	}
}

func TestOversizedRequestIsRefused(t *testing.T) {
	cluster, _ := start(t)
	w := httptest.NewRecorder()
	body := strings.NewReader(strings.Repeat(" ", 33<<20))
	httpapi.New(httpapi.Config{Server: cluster.Server}).ServeHTTP(w, httptest.NewRequest(http.MethodPut, "http://localhost/v1/jobs", body))
	must.Eq(t, http.StatusRequestEntityTooLarge, w.Code)
}

func TestOtherSitesAreRefused(t *testing.T) {
	cluster, _ := start(t)
	for want, cases := range map[int][][]string{
		http.StatusOK: {{"Origin", cluster.URL}, {"Host", "localhost:4646"}, {"Host", "[::1]:4646"}},
		http.StatusForbidden: {
			{"Origin", "http://site.example"}, {"Origin", "null"}, {"Origin", "http://127.0.0.1:1"}, {"Sec-Fetch-Site", "cross-site"},
			{"Host", "site.example:4646", "Origin", "http://site.example:4646"},
		},
	} {
		for _, headers := range cases {
			status, _ := send(t, http.MethodGet, cluster.URL+"/v1/jobs", "", headers...)
			must.Eq(t, want, status, must.Sprint(headers))
		}
	}
}

func TestClientAgentForwards(t *testing.T) {
	cluster, client := start(t)
	run(t, client, newJob("a/summary", 1))
	agent := httptest.NewServer(httpapi.New(httpapi.Config{
		NodeID: func() string { return "mine" },
		DialServer: func(ctx context.Context) (net.Conn, error) {
			return new(net.Dialer).DialContext(ctx, "tcp", strings.TrimPrefix(cluster.URL, "http://"))
		},
	}))
	defer agent.Close()
	for path, want := range map[string]string{
		"/v1/job/a%2Fsummary": `"ID":"a/summary"`,
		"/v1/agent/self":      `"node_id":"mine"`,
		"/v1/client/stats":    `"mine" is not a whole node ID`,
		"/debug/pprof/heap":   "enable_debug",
	} {
		_, text := send(t, http.MethodGet, agent.URL+path, "", "Origin", agent.URL)
		must.StrContains(t, text, want)
	}
}
