package httpapi_test

import (
	"encoding/json"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"testing"

	nomad "github.com/hashicorp/nomad/api"
	"github.com/shoenig/test"
	"github.com/shoenig/test/must"

	"github.com/berth-scheduler/berth/internal/api"
	"github.com/berth-scheduler/berth/internal/base/uuid"
	"github.com/berth-scheduler/berth/internal/frontend/httpapi"
)

// callerPolicies are the policies of the callers that every route is tried with.
// There is also one caller for each capability that a row asks for, named after it.
var callerPolicies = map[string]string{
	"no rights":       "",
	"reader":          `namespace "prod" { policy = "read" }`,
	"other namespace": `namespace "*" { policy = "write" }` + "\n" + `namespace "prod" { policy = "deny" }`,
	"node:read":       `node { policy = "read" }`,
	"node:write":      `node { policy = "write" }`,
	"agent:read":      `agent { policy = "read" }`,
	"agent:write":     `agent { policy = "write" }`,
	"operator:read":   `operator { policy = "read" }`,
	"operator:write":  `operator { policy = "write" }`,
	"plugin:list":     `plugin { policy = "list" }`,
	"plugin:read":     `plugin { policy = "read" }`,
	"pool:read":       `node_pool "*" { policy = "read" }`,
	"pool:write":      `node_pool "*" { policy = "write" }`,
	"variable:read":   `namespace "prod" { variables { path "*" { capabilities = ["read"] } } }`,
	"variable:write":  `namespace "prod" { variables { path "*" { capabilities = ["write", "destroy"] } } }`,
	"pool and nodes":  `node_pool "*" { policy = "read" }` + "\n" + `node { policy = "read" }`,
}

// admittedBy says whom, besides management, each rule without a namespace admits.
var admittedBy = map[string][]string{
	"management": nil, "own policy": nil, "own token": nil, "topics": nil,
	"node:read": {"node:read", "node:write", "pool and nodes"}, "node:write": {"node:write"},
	"agent:read": {"agent:read", "agent:write"}, "agent:write": {"agent:write"},
	"operator:read": {"operator:read", "operator:write"}, "operator:write": {"operator:write"},
	"operator:keyring-read": {"operator:read", "operator:write"}, "operator:keyring-rotate": {"operator:write"},
	"operator:keyring-delete": {"operator:write"}, "operator:snapshot-save": {"operator:write"},
	"node_pool:read": {"pool:read", "pool:write", "pool and nodes"}, "node_pool:write": {"pool:write"},
	"variable:read": {"variable:read"}, "variable:write": {"variable:write"}, "variable:destroy": {"variable:write"},
	"plugin:list": {"plugin:list", "plugin:read"}, "plugin:read": {"plugin:read"},
	"node_pool:delete": {"pool:write"}, "pool nodes": {"pool and nodes"},
}

// openPaths are the only ones that may answer a caller who has no rights.
var openPaths = strings.Fields(`/v1/status/leader /v1/status/peers /v1/regions /v1/agent/health /v1/acl/bootstrap
	/.well-known/jwks.json /.well-known/openid-configuration
	/v1/namespaces /v1/node/pools /v1/search /v1/acl/policies /v1/acl/policy/self /v1/acl/token/self /v1/vars`)

// harmlessPuts are the only requests other than GET that a token for reading may make.
var harmlessPuts = strings.Fields("/v1/jobs/parse /v1/validate/job /v1/search /v1/acl/bootstrap")

func admits(t *testing.T, route httpapi.Route, caller string) bool {
	inProd := func(capability string) bool {
		return caller == "may "+capability ||
			caller == "reader" && slices.Contains([]string{"list-jobs", "parse-job", "read-job", "read-job-scaling"}, capability)
	}
	switch {
	case route.Rule == "public":
		return true
	case caller == "unknown":
		return false
	case route.Rule == "anyone":
		return true
	case route.Rule == "any token", route.Rule == "variable:list":
		return caller != "anonymous"
	case route.Rule == "named namespace":
		return caller == "management" || caller == "reader" || strings.HasPrefix(caller, "may ")
	case route.Rule == "namespace" || route.Rule == "own namespace":
		must.SliceNotEmpty(t, route.InNamespace)
		for _, capability := range route.InNamespace {
			if inProd(string(capability)) {
				return true
			}
		}
		return caller == "management"
	}
	callers, known := admittedBy[route.Rule]
	must.True(t, known, must.Sprintf("%s %s has no access rule, or one that admittedBy lacks: %q", route.Method, route.Pattern, route.Rule))
	return caller == "management" || slices.Contains(callers, caller)
}

// aim returns a request for a route that is about something in the namespace prod.
func aim(t *testing.T, route httpapi.Route, alloc *api.AllocationStub) (path, body string) {
	id := alloc.ID
	for start, named := range map[string]string{
		"/v1/job/": alloc.JobID, "/v1/evaluation/": alloc.EvalID, "/v1/namespace/": "prod",
		"/v1/node/{": alloc.NodeID, "/v1/node/pool/": "default",
		"/v1/deployment/": alloc.DeploymentID,
	} {
		if strings.HasPrefix(route.Pattern, start) {
			id = named
		}
	}
	path = strings.NewReplacer("{id}", id, "{id...}", id).Replace(route.Pattern)
	switch {
	case strings.HasPrefix(path, "/v1/volume/"):
		return path + "?namespace=prod&node=" + alloc.NodeID, fmt.Sprintf(`{"Volumes": [{"ID": %q}]}`, id)
	case strings.HasPrefix(path, "/v1/network/"):
		return path + "?namespace=prod&from=web&to=web&port=80", fmt.Sprintf(`{"Name": %q, "Ingress": [{}]}`, id)
	case route.Rule != "own namespace":
		return path + "?namespace=prod", "{}"
	case strings.HasSuffix(path, "/scale"):
		return path, `{"Count": 2, "Target": {"Namespace": "prod", "Group": "app"}}`
	case strings.HasSuffix(path, "/evaluate"), strings.HasSuffix(path, "/revert"),
		strings.HasSuffix(path, "/stable"), strings.HasSuffix(path, "/dispatch"):
		return path, `{"Namespace": "prod"}`
	}
	job := newJob(alloc.JobID, 2)
	job.Namespace = new("prod")
	text, err := json.Marshal(map[string]any{"Job": job})
	must.NoError(t, err)
	return path, string(text)
}

func TestEveryRouteAgainstEveryCaller(t *testing.T) {
	t.Parallel()
	server := startServers(t, 1, httpapi.Config{ACLEnabled: true})[0]
	client := startNode(t, server, true)
	root := bootstrap(t, server.url)
	must.NoError(t, root.Put(t.Context(), "namespace/prod", nil, struct{}{}, nil))
	alloc := place(t, root.In("prod"), "web")

	secrets := map[string]string{"management": root.Token, "anonymous": "", "unknown": uuid.New()}
	for caller, rules := range callerPolicies {
		secrets[caller] = issue(t, root, rules).SecretID
	}
	for _, route := range httpapi.Routes() {
		for _, capability := range route.InNamespace {
			if caller := "may " + string(capability); secrets[caller] == "" {
				secrets[caller] = issue(t, root, fmt.Sprintf(`namespace "prod" { capabilities = [%q] }`, capability)).SecretID
			}
		}
	}

	for _, route := range httpapi.Routes() {
		path, body := aim(t, route, alloc)
		if route.Rule == "public" && !slices.Contains(openPaths, route.Pattern) {
			_, text := send(t, route.Method, server.url+path, body)
			test.StrContains(t, text, "has no route", test.Sprintf("%s is public", route.Pattern))
			continue
		}
		test.True(t, !admits(t, route, "no rights") || slices.Contains(openPaths, route.Pattern),
			test.Sprintf("%s needs no rights", route.Pattern))
		for caller, secret := range secrets {
			about := test.Sprintf("%s %s as %q", route.Method, route.Pattern, caller)
			if admits(t, route, caller) {
				onlyReads := caller == "reader" || strings.HasSuffix(caller, ":read")
				test.True(t, !onlyReads || route.Method == http.MethodGet || slices.Contains(harmlessPuts, route.Pattern), about)
				status, _ := send(t, route.Method, server.url+path, body, api.HeaderToken, secret, api.HeaderDecideOnly, "true")
				test.Eq(t, http.StatusNoContent, status, about)
				continue
			}
			for _, agent := range []string{server.url, client.url} {
				status, text := send(t, route.Method, agent+path, body, api.HeaderToken, secret)
				if status == http.StatusNotFound && route.Rule == "own namespace" && caller == "other namespace" {
					otherIDs := strings.NewReplacer(alloc.ID, uuid.New(), alloc.EvalID, uuid.New(), alloc.DeploymentID, uuid.New())
					_, missing := send(t, route.Method, agent+otherIDs.Replace(path), body, api.HeaderToken, secret)
					test.Eq(t, missing, text, about)
					continue
				}
				test.StrHasPrefix(t, "403 "+nomad.PermissionDeniedErrorContent+": ", fmt.Sprint(status, " ", text), about)
				if caller == "unknown" {
					continue
				}
				test.StrContains(t, text, ": needs ", about)
				for _, capability := range route.InNamespace {
					test.StrContains(t, text, string(capability), about)
				}
				if caller == "no rights" && !strings.Contains(path+body, "prod") { // only the state knows the namespace
					test.StrNotContains(t, text, "prod", about)
				}
			}
		}
	}
}

func TestAnswersHoldOnlyWhatTheTokenMaySee(t *testing.T) {
	t.Parallel()
	server := startServers(t, 1, httpapi.Config{ACLEnabled: true})[0]
	startNode(t, server, true)
	root := bootstrap(t, server.url)
	for _, path := range []string{"namespace/hidden", "node/pool/hidden"} {
		must.NoError(t, root.Put(t.Context(), path, nil, struct{}{}, nil))
	}
	own, hidden := place(t, root, "own"), place(t, root.In("hidden"), "hidden")
	token := issue(t, root, `namespace "default" { policy = "read" }
		node_pool "default" { policy = "write" }
		node { policy = "read" }
		operator { policy = "read" }`).SecretID

	for _, route := range httpapi.Routes() {
		if route.Method == http.MethodGet {
			path, _ := aim(t, route, hidden)
			path, _, _ = strings.Cut(path, "?")
			_, text := send(t, route.Method, server.url+path+"?namespace=*", "", api.HeaderToken, token)
			if !strings.Contains(text, "has no route") {
				test.StrNotContains(t, text, "hidden", test.Sprint(route.Pattern))
			}
		}
	}
	_, found := send(t, http.MethodPut, server.url+"/v1/search?namespace=*", "{}", api.HeaderToken, token)
	must.StrContains(t, found, own.ID)
	for _, secret := range []string{"hidden", hidden.ID, hidden.EvalID} {
		must.StrNotContains(t, found, secret)
	}
	for _, path := range []string{"jobs", "allocations", "evaluations", "node/" + own.NodeID + "/allocations", "node/pool/default/jobs"} {
		_, text := send(t, http.MethodGet, server.url+"/v1/"+path+"?namespace=*", "", api.HeaderToken, token)
		must.StrContains(t, text, `"own"`)
	}
	status, _ := send(t, http.MethodPut, server.url+"/v1/node/pools", `{"Name": "hidden"}`, api.HeaderToken, token)
	must.Eq(t, http.StatusForbidden, status)

	lister := issue(t, root, `namespace "default" { capabilities = ["list-jobs", "deregister-job"] }`).SecretID
	guess := server.url + "/v1/jobs?filter=TaskGroups.0.Tasks.0.Env.PASSWORD==hunter2"
	_, text := send(t, http.MethodGet, guess, "", api.HeaderToken, token)
	must.StrContains(t, text, `"own"`)
	status, _ = send(t, http.MethodGet, guess, "", api.HeaderToken, lister)
	must.Eq(t, http.StatusBadRequest, status)
	status, _ = send(t, http.MethodDelete, server.url+"/v1/job/own?purge=true", "", api.HeaderToken, lister)
	must.Eq(t, http.StatusForbidden, status)
}

func TestDenialNamesWhatIsMissingAndWhere(t *testing.T) {
	t.Parallel()
	server := startServers(t, 1, httpapi.Config{ACLEnabled: true})[0]
	startNode(t, server, true)
	root := bootstrap(t, server.url)
	must.NoError(t, root.Put(t.Context(), "namespace/hidden", nil, struct{}{}, nil))
	own, hidden := place(t, root, "own"), place(t, root.In("hidden"), "hidden")
	reader := issue(t, root, `namespace "default" { policy = "read" }
		namespace "dev" { policy = "write" }
		node_pool "dev" { policy = "write" }`).SecretID
	nobody := issue(t, root, "").SecretID
	for _, c := range []struct{ secret, request, body, needs string }{
		{reader, "PUT jobs", `{"Job": {"Namespace": "prod"}}`, `submit-job or register-job in namespace "prod"`},
		{nobody, "PUT jobs?namespace=prod", "{}", `submit-job or register-job in namespace "prod"`},
		{nobody, "PUT jobs", "{}", "submit-job or register-job in the job's namespace"},
		{reader, "GET job/hidden?namespace=hidden", "", `read-job in namespace "hidden"`},
		{reader, "GET job/absent?namespace=absent", "", `read-job in namespace "absent"`},
		{nobody, "GET jobs?namespace=*", "", "list-jobs in at least one namespace"},
		{reader, "PUT allocation/" + own.ID + "/stop", "", `alloc-lifecycle in namespace "default"`},
		{nobody, "PUT allocation/" + hidden.ID + "/stop", "", "alloc-lifecycle in the allocation's namespace"},
		{nobody, "PUT allocation/" + uuid.New() + "/stop", "", "alloc-lifecycle in the allocation's namespace"},
		{reader, "PUT node/pools", `{"Name": "gpu"}`, `write in node pool "gpu"`},
		{reader, "GET nodes", "", `node { policy = "read" }`},
		{reader, "GET operator/snapshot", "", `operator { capabilities = ["snapshot-save"] }`},
		{reader, "PUT var/a/b", "{}", `write on variable "a/b" in namespace "default"`},
		{reader, "GET event/stream?topic=Job&topic=Node", "", `node { policy = "read" } for topic "Node"`},
		{reader, "PUT search?namespace=hidden", `{"Context": "jobs"}`, `read-job in namespace "hidden"`},
		{reader, "PUT namespace/new", "{}", "a management token"},
	} {
		method, path, _ := strings.Cut(c.request, " ")
		status, text := send(t, method, server.url+"/v1/"+path, c.body, api.HeaderToken, c.secret)
		test.Eq(t, "403 Permission denied: needs "+c.needs, fmt.Sprint(status, " ", text), test.Sprint(c.request))
	}
}
