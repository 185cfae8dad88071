package httpapi_test

import (
	"cmp"
	"encoding/json"
	"fmt"
	"net/http"
	"net/url"
	"os"
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/shoenig/test"
	"github.com/shoenig/test/must"

	"github.com/berth-scheduler/berth/internal/api"
	"github.com/berth-scheduler/berth/internal/frontend/httpapi"
	"github.com/berth-scheduler/berth/internal/frontend/httpapi/apitest"
	"github.com/berth-scheduler/berth/internal/ops/simnode"
	structs "github.com/berth-scheduler/berth/nomad-structs"
)

// caller sends requests that may be wrong, but that no server may fail at. A
// panic in the planner or the state machine would stop each leader in turn.
type caller struct {
	t          testing.TB
	url, token string
	node       string
	job        json.RawMessage // the request that registered the job "odd"
	doing      string
}

// try returns the answer to a request, and whether it was accepted.
func (c *caller) try(method, path string, body json.RawMessage) (string, bool) {
	c.t.Helper()
	status, text := send(c.t, method, c.url+"/v1/"+path, string(body), api.HeaderToken, c.token)
	test.Less(c.t, http.StatusInternalServerError, status, test.Sprint(c.doing, ": ", method, " ", path, ": ", text))
	if status >= http.StatusBadRequest {
		test.NotEq(c.t, "", text, test.Sprint(c.doing, " is refused without a reason"))
	}
	return text, status == http.StatusOK
}

func (c *caller) do(method, path string, body json.RawMessage) string {
	c.t.Helper()
	text, accepted := c.try(method, path, body)
	must.True(c.t, accepted, must.Sprint(c.doing, ": ", method, " ", path, ": ", text))
	return text
}

// startOdd starts a server with ACLs, and nodes on which a job of many parts runs.
func startOdd(t testing.TB) *caller {
	cluster := apitest.StartWith(t, httpapi.Config{ACLEnabled: true, Metrics: prometheus.NewRegistry()})
	nodes := simnode.Generate(3)
	for _, node := range nodes {
		node.NodeResources.Networks = apitest.Node(2).NodeResources.Networks
		node.CSIPlugins = []structs.NodeCSIPlugin{{ID: "disks", Node: &structs.CSINodeService{}}}
	}
	cluster.Add(t, nodes...)
	c := &caller{t: t, url: cluster.URL, token: bootstrap(t, cluster.URL).Token, node: nodes[0].ID}
	text, err := os.ReadFile("testdata/broad.nomad.hcl")
	must.NoError(t, err)
	c.job = fmt.Appendf(nil, `{"Job": %s}`, c.do(http.MethodPut, "jobs/parse", jsonOf(api.JobParseRequest{JobHCL: string(text)})))
	c.do(http.MethodPut, "jobs", c.job)
	return c
}

// write is a sound request.
type write struct {
	path, body string
	goType     reflect.Type
	shownBy    []string
}

// jobOfKind registers a small job. Only the block that makes its kind is varied.
func jobOfKind[Block any](id, fields string) write {
	const groups = `"TaskGroups": [{"Name": "g", "Tasks": [{"Name": "t", "Driver": "exec", "Config": {"command": "true"}}]}]`
	body := fmt.Sprintf(`{"Job": {"ID": %q, %s, %s}}`, id, fields, groups)
	return write{"job/" + id, body, reflect.TypeFor[struct{ Job Block }](), viewsOf(id)}
}

func viewsOf(job string) (paths []string) {
	// An explanation waits for the job's scheduling pass.
	for _, view := range []string{"/explain", "", "/versions?diffs=true", "/allocations", "/scale", "/actions", "/deployments"} {
		paths = append(paths, "job/"+job+view)
	}
	return paths
}

// writes lists them in an order in which each finds what it needs.
func (c *caller) writes() []write {
	node := "node/" + c.node
	return []write{
		{"job/odd", string(c.job), reflect.TypeFor[api.JobRegisterRequest](), viewsOf("odd")},
		jobOfKind[struct{ Update *structs.UpdateStrategy }]("agent", `"Type": "system", "Update": {"MaxParallel": 1}`),
		jobOfKind[struct{ Periodic *structs.PeriodicConfig }]("nightly",
			`"Type": "batch", "Periodic": {"Specs": ["@daily"], "TimeZone": "UTC"}`),
		jobOfKind[struct {
			ParameterizedJob *structs.ParameterizedJobConfig
		}]("parent", `"Type": "sysbatch", "ParameterizedJob": {"MetaOptional": ["a"]}`),
		{"job/parent/dispatch", `{"Meta": {"a": "b"}}`, reflect.TypeFor[api.JobDispatchRequest](), []string{"jobs"}},
		{"job/odd/scale", `{"Count": 3, "Target": {"Group": "app"}}`, reflect.TypeFor[api.JobScaleRequest](), viewsOf("odd")},
		jobOfKind[struct{ Priority int }]("once", `"Type": "batch"`),
		{"job/once/stable", `{"Stable": true}`, reflect.TypeFor[api.JobStabilityRequest](), viewsOf("once")},
		{"job/odd/evaluate", `{"EvalOptions": {}}`, reflect.TypeFor[api.JobEvaluateRequest](), viewsOf("odd")},
		{node + "/drain", `{"DrainSpec": {"Deadline": 1}}`, reflect.TypeFor[api.NodeDrainRequest](), []string{node, "nodes"}},
		{"ipam/pool/p", `{"Network": "cni/small", "Addresses": ["10.0.0.0/28"], "Exclude": ["10.0.0.2"], "Prefix": 24, "Gateway": "10.0.0.1"}`,
			reflect.TypeFor[api.IPPool](), []string{"ipam/pool/p", "capacity"}},
		{"volume/csi/v", `{"Volumes": [{"ID": "v", "ExternalID": "x", "PluginID": "disks", "MountOptions": {}, "RequestedTopologies": {"Required": [{"Segments": {"a": "b"}}]},
			"RequestedCapabilities": [{"AccessMode": "single-node-writer", "AttachmentMode": "file-system"}]}]}`,
			reflect.TypeFor[api.Volumes](), []string{"volume/csi/v", "volumes?type=csi", "plugin/csi/disks"}},
		{"var/a", `{"Items": {"k": "v"}}`, reflect.TypeFor[api.Variable](), []string{"var/a", "vars"}},
		{"var/b?lock-acquire", `{"Lock": {"TTL": "10s"}}`, reflect.TypeFor[api.Variable](), []string{"var/b", "vars"}},
		{
			"namespace", `{"Name": "n", "Capabilities": {}, "NodePoolConfiguration": {}}`,
			reflect.TypeFor[structs.Namespace](), []string{"namespaces"},
		},
		{"node/pools", `{"Name": "p"}`, reflect.TypeFor[structs.NodePool](), []string{"node/pools"}},
		{
			"acl/policy/p", `{"Rules": "node { policy = \"read\" }", "JobACL": {"Namespace": "default", "JobID": "odd"}}`,
			reflect.TypeFor[api.ACLPolicy](), []string{"acl/policy/p"},
		},
		{"acl/token", `{"Type": "client", "Policies": ["p"]}`, reflect.TypeFor[api.ACLToken](), []string{"acl/tokens"}},
		{
			"operator/scheduler/configuration", `{"PreemptionConfig": {}}`, reflect.TypeFor[api.SchedulerConfiguration](),
			[]string{"operator/scheduler/configuration"},
		},
		{"search", `{"Prefix": "o", "Context": "all"}`, reflect.TypeFor[api.SearchRequest](), nil},
	}
}

func TestOddFieldsAreRefusedOrHarmless(t *testing.T) {
	t.Parallel()
	c := startOdd(t)
	for _, w := range c.writes() {
		c.doing = "a sound request"
		c.do(http.MethodPut, w.path, []byte(w.body))
		refused := 0
		for odd := range oddities([]byte(w.body), w.goType) {
			c.doing = w.path + " with " + odd.change
			if _, accepted := c.try(http.MethodPut, w.path, odd.value); !accepted {
				refused++
				continue
			}
			for _, path := range w.shownBy {
				c.try(http.MethodGet, path, nil)
			}
			c.try(http.MethodPut, w.path, []byte(w.body))
		}
		test.Positive(t, refused, test.Sprint(w.path))
	}
}

// FuzzRequest sends any query and body to any route. One server takes them all, so a failure may need the inputs before it.
func FuzzRequest(f *testing.F) {
	c := startOdd(f)
	routes := slices.DeleteFunc(httpapi.Routes(), func(r httpapi.Route) bool {
		// These never end, or are a node's to answer.
		return !strings.HasPrefix(r.Pattern, "/v1/") || r.Pattern == "/v1/event/stream" || strings.HasPrefix(r.Pattern, "/v1/client/")
	})
	writes := c.writes()
	for i, route := range routes {
		body := ""
		for _, w := range writes {
			if path, _, _ := strings.Cut(w.path, "?"); route.Method == http.MethodPut && path == pathOf(route, "odd") {
				body = w.body
			}
		}
		f.Add(uint8(i), "odd", "namespace=default&prefix=o&per_page=1&next_token=a&reverse=true&filter="+url.QueryEscape(`ID != "a"`), body)
	}
	for _, w := range writes {
		c.do(http.MethodPut, w.path, []byte(w.body))
	}
	f.Fuzz(func(t *testing.T, choice uint8, id, query, body string) {
		route := routes[int(choice)%len(routes)]
		values, _ := url.ParseQuery(query)
		values.Set("wait", "1ms")
		path := pathOf(route, cmp.Or(url.PathEscape(id), c.node)) + "?" + values.Encode()
		status, text := send(t, route.Method, c.url+"/v1/"+path, body, api.HeaderToken, c.token)
		must.NotEq(t, http.StatusInternalServerError, status, must.Sprint(route.Method, " ", path, ": ", text))
	})
}

func pathOf(route httpapi.Route, id string) string {
	return strings.NewReplacer("/v1/", "", "{id}", id, "{id...}", id).Replace(route.Pattern)
}
