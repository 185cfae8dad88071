package httpapi_test

import (
	"errors"
	"fmt"
	"net/http"
	"strings"
	"testing"
	"time"

	nomad "github.com/hashicorp/nomad/api"
	"github.com/shoenig/test/must"

	"github.com/berth-scheduler/berth/internal/api"
	apiclient "github.com/berth-scheduler/berth/internal/api/client"
	"github.com/berth-scheduler/berth/internal/frontend/httpapi"
	"github.com/berth-scheduler/berth/internal/transport/rpc"
	structs "github.com/berth-scheduler/berth/nomad-structs"
)

func TestVariablesThroughNomadsClient(t *testing.T) {
	cluster, client := start(t)
	vars := client.Variables()
	first, _, err := vars.CheckedCreate(&nomad.Variable{Path: "a/b", Items: nomad.VariableItems{"k": "1"}}, nil)
	must.NoError(t, err)
	_, _, err = vars.CheckedCreate(&nomad.Variable{Path: "a/b", Items: nomad.VariableItems{"k": "2"}}, nil)
	conflict, ok := errors.AsType[nomad.ErrCASConflict](err)
	must.True(t, ok, must.Sprint(err))
	must.Eq(t, first, conflict.Conflict)

	// Another variable's write does not end the wait.
	watching := block(t, apiclient.Client{Address: cluster.URL}, "var/a/b")
	_, _, err = vars.Create(&nomad.Variable{Path: "a/c", Items: nomad.VariableItems{"k": "1"}}, nil)
	must.NoError(t, err)
	first.Items["k"] = "2"
	second, _, err := vars.CheckedUpdate(first, nil)
	must.NoError(t, err)
	must.Eq(t, first.CreateIndex, second.CreateIndex)
	must.Eq(t, second.ModifyIndex, (<-watching).meta.Index)
	read, _, err := vars.Read("a/b", &nomad.QueryOptions{WaitIndex: second.ModifyIndex, WaitTime: time.Millisecond})
	must.NoError(t, err)
	must.Eq(t, second, read)

	page, meta, err := vars.PrefixList("a/", &nomad.QueryOptions{PerPage: 1})
	must.NoError(t, err)
	must.Eq(t, []*nomad.VariableMetadata{second.Metadata()}, page)
	must.Eq(t, "default.a/c", meta.NextToken)

	watching = block(t, apiclient.Client{Address: cluster.URL}, "var/a/b")
	_, err = vars.CheckedDelete("a/b", first.ModifyIndex, nil)
	must.True(t, errors.As(err, &conflict))
	_, err = vars.CheckedDelete("a/b", second.ModifyIndex, nil)
	must.NoError(t, err)
	must.True(t, apiclient.HasStatus((<-watching).err, http.StatusNotFound))
	_, _, err = vars.Read("a/b", nil)
	must.ErrorIs(t, err, nomad.ErrVariablePathNotFound)

	const items = `{"Items": {"k": "v"}}`
	for request, want := range map[[2]string]string{
		{"a.b", items}:                                  "cannot be a variable's path",
		{strings.Repeat("a", 129), items}:               "up to 128",
		{"/a", items}:                                   "start with a slash",
		{"nomad/other", items}:                          "reserved",
		{"nomad", items}:                                "reserved",
		{"a?namespace=none", items}:                     "does not exist",
		{"a?namespace=*", items}:                        "name the one namespace",
		{"a?cas=x", items}:                              "whole number",
		{"a?lock-acquire&cas=0", items}:                 "only one of",
		{"a?lock-acquire", `{"Lock": {"TTL": "1s"}}`}:   "from 10s to 24h",
		{"a?lock-acquire", `{"Lock": {"TTL": "soon"}}`}: "must be durations",
		{"a?lock-release", items}:                       "write them first",
		{"a", `{"Lock": {"TTL": "10s"}}`}:               "add ?lock-acquire",
		{"a", `{"Namespace": "prod"}`}:                  "add ?namespace=prod",
		{"a", "{}"}:                                     "at least one item",
		{"a", `{"Items": {"k": "` + strings.Repeat("v", 64<<10) + `"}}`}: "64 KiB",
	} {
		status, text := send(t, http.MethodPut, cluster.URL+"/v1/var/"+request[0], request[1])
		must.Eq(t, http.StatusBadRequest, status, must.Sprint(request[0], text))
		must.StrContains(t, text, want)
	}
}

func TestWhatAnIdentityMayDoWithVariables(t *testing.T) {
	t.Parallel()
	server := startServers(t, 1, httpapi.Config{ACLEnabled: true})[0]
	node := startNode(t, server, true)
	root := bootstrap(t, server.url)
	for _, path := range []string{"nomad/jobs/web", "nomad/jobs/web/app/main", "nomad/jobs/api", "shared/db", "inbox"} {
		must.NoError(t, root.Put(t.Context(), api.VariablePath(path), nil, api.Variable{Items: map[string]string{"k": "hunter2"}}, nil))
	}
	alloc := place(t, root, "web")
	signed, err := rpc.SignIdentities.Call(t.Context(), node.rpc,
		&rpc.SignRequest{Credentials: node.credentials, AllocID: alloc.ID, Task: "main", Names: []string{"default"}})
	must.NoError(t, err)
	ask := func(method, path string) string {
		status, text := send(t, method, node.url+"/v1/"+path, `{"Items": {"k": "new"}}`, api.HeaderToken, signed.ByName["default"])
		return fmt.Sprint(status, " ", text)
	}
	const denied = "403 Permission denied: needs "
	must.StrContains(t, ask(http.MethodGet, "var/nomad/jobs/web"), "hunter2")
	must.Eq(t, 2, strings.Count(ask(http.MethodGet, "vars?namespace=*"), `"Path"`))
	must.StrHasPrefix(t, "404 ", ask(http.MethodGet, "var/nomad/jobs"))
	must.StrHasPrefix(t, denied, ask(http.MethodPut, "var/nomad/jobs/web"))
	must.StrHasPrefix(t, denied, ask(http.MethodGet, "var/nomad/jobs/api"))
	must.StrHasPrefix(t, denied, ask(http.MethodGet, "var/shared/db"))

	attach := func(job, path, capability string) {
		policy := api.ACLPolicy{Rules: fmt.Sprintf(`namespace "default" { variables { path %q { capabilities = [%q] } } }`,
			path, capability)}
		policy.JobACL = &structs.JobACL{Namespace: "default", JobID: job}
		must.NoError(t, root.Put(t.Context(), "acl/policy/"+job+"-"+capability, nil, policy, nil))
	}
	// A node learns in one request which of its tasks may share an answer.
	signedOther, err := rpc.SignIdentities.Call(t.Context(), node.rpc,
		&rpc.SignRequest{Credentials: node.credentials, AllocID: place(t, root, "other").ID, Task: "main", Names: []string{"default"}})
	must.NoError(t, err)
	for path, want := range map[string]string{"var/nomad/jobs/web": "100", "var/nomad/jobs": "110", "service/any": "110"} {
		question, err := http.NewRequestWithContext(t.Context(), http.MethodGet, server.url+"/v1/"+path, nil)
		must.NoError(t, err)
		question.Header = http.Header{
			api.HeaderToken: {signed.ByName["default"]}, api.HeaderDecideOnly: {"true"},
			api.HeaderOtherTask: {signed.ByName["default"], signedOther.ByName["default"], "a.b.c"},
		}
		answer, err := http.DefaultClient.Do(question)
		must.NoError(t, err)
		must.NoError(t, answer.Body.Close())
		must.Eq(t, want, answer.Header.Get(api.HeaderAdmitted), must.Sprint(path))
	}

	attach("web", "shared/*", "read")
	attach("web", "inbox", "write")
	attach("api", "*", "read")
	must.StrContains(t, ask(http.MethodGet, "var/shared/db"), "hunter2")
	must.StrHasPrefix(t, denied, ask(http.MethodGet, "var/nomad/jobs/api"))
	must.Eq(t, 2, strings.Count(ask(http.MethodGet, "acl/policy/self"), `"JobACL"`))
	conflict := ask(http.MethodPut, "var/inbox?cas=0")
	must.StrHasPrefix(t, "409 ", conflict)
	must.StrNotContains(t, conflict, "hunter2")

	_, err = rpc.Report.Call(t.Context(), node.rpc, &rpc.ReportRequest{
		Credentials: node.credentials, Reports: []structs.AllocReport{{ID: alloc.ID, ClientStatus: structs.AllocClientComplete}},
	})
	must.NoError(t, err)
	must.StrContains(t, ask(http.MethodGet, "var/nomad/jobs/web"), "its allocation has ended")
}

func TestLocksThroughNomadsClient(t *testing.T) {
	t.Parallel()
	server := startServers(t, 1, httpapi.Config{ACLEnabled: true})[0]
	token := issue(t, bootstrap(t, server.url), `namespace "default" { variables { path "*" { capabilities = ["read", "write"] } } }`)
	client, err := nomad.NewClient(&nomad.Config{Address: server.url, SecretID: token.SecretID})
	must.NoError(t, err)
	t.Cleanup(client.Close)
	contender := func() *nomad.Locks {
		locks, err := client.Locks(nomad.WriteOptions{}, nomad.Variable{
			Path: "leader", Lock: &nomad.VariableLock{TTL: "1h", LockDelay: "1h"},
		})
		must.NoError(t, err)
		return locks
	}
	first, second := contender(), contender()
	_, err = first.Acquire(t.Context())
	must.NoError(t, err)
	_, err = second.Acquire(t.Context())
	must.ErrorIs(t, err, nomad.ErrLockConflict)
	must.ErrorIs(t, second.Renew(t.Context()), nomad.ErrLockConflict)
	must.ErrorIs(t, second.Release(t.Context()), nomad.ErrLockConflict)
	must.NoError(t, first.Renew(t.Context()))
	shown, _, err := client.Variables().Read("leader", nil)
	must.NoError(t, err)
	must.Nil(t, shown.Lock)

	must.NoError(t, first.Release(t.Context()))
	_, err = second.Acquire(t.Context())
	must.NoError(t, err)
	must.ErrorIs(t, first.Renew(t.Context()), nomad.ErrLockConflict)
}
