package httpapi_test

import (
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	nomad "github.com/hashicorp/nomad/api"
	"github.com/shoenig/test/must"

	"github.com/berth-scheduler/berth/internal/api"
	apiclient "github.com/berth-scheduler/berth/internal/api/client"
	"github.com/berth-scheduler/berth/internal/base/uuid"
	"github.com/berth-scheduler/berth/internal/frontend/httpapi"
	"github.com/berth-scheduler/berth/internal/transport/rpc"
	structs "github.com/berth-scheduler/berth/nomad-structs"
)

func bootstrap(t testing.TB, url string) apiclient.Client {
	t.Helper()
	var token api.ACLToken
	must.NoError(t, apiclient.Client{Address: url}.Put(t.Context(), "acl/bootstrap", nil, nil, &token))
	return apiclient.Client{Address: url, Token: token.SecretID}
}

// issue makes a token with a policy of its own.
func issue(t *testing.T, root apiclient.Client, rules string) (token api.ACLToken) {
	t.Helper()
	name := uuid.New()
	must.NoError(t, root.Put(t.Context(), "acl/policy/"+name, nil, api.ACLPolicy{Rules: rules}, nil))
	must.NoError(t, root.Put(t.Context(), "acl/token", nil, api.ACLToken{Type: "client", Policies: []string{name}}, &token))
	return token
}

func TestBootstrapWorksOnceUnlessReset(t *testing.T) {
	t.Parallel()
	server := startServers(t, 1, httpapi.Config{ACLEnabled: true})[0]
	var first api.ACLToken
	try := func(secret string) error {
		return apiclient.Client{Address: server.url}.Put(t.Context(), "acl/bootstrap", nil,
			api.ACLBootstrapRequest{BootstrapSecret: secret}, &first)
	}
	reset := func(text any) {
		must.NoError(t, os.WriteFile(filepath.Join(server.dataDir, "acl-bootstrap-reset"), fmt.Appendln(nil, text), 0o600))
	}
	must.ErrorContains(t, try("password"), "must be a UUID")
	secret := uuid.New()
	must.NoError(t, try(secret))
	must.Eq(t, secret, first.SecretID)
	must.EqError(t, try(""), fmt.Sprintf("ACL bootstrap already done (reset index: %d)", first.CreateIndex))
	reset("soon")
	must.ErrorContains(t, try(""), "must hold only the reset index")
	reset(first.CreateIndex)
	must.NoError(t, try(""))
	must.NotEq(t, secret, first.SecretID)
	must.ErrorContains(t, try(""), "Invalid bootstrap reset index")

	must.NoError(t, server.Close())
	must.NoError(t, filepath.WalkDir(server.dataDir, func(path string, entry os.DirEntry, err error) error {
		if err != nil || !entry.Type().IsRegular() {
			return err
		}
		stored, err := os.ReadFile(path)
		must.False(t, strings.Contains(string(stored), secret), must.Sprint(path))
		return err
	}))
}

func TestLifeOfAToken(t *testing.T) {
	t.Parallel()
	server := startServers(t, 1, httpapi.Config{ACLEnabled: true, MinTokenTTL: time.Millisecond})[0]
	root := bootstrap(t, server.url)
	client, err := nomad.NewClient(&nomad.Config{Address: server.url, SecretID: root.Token})
	must.NoError(t, err)
	t.Cleanup(client.Close)
	apply := func(name, rules string) {
		_, err := client.ACLPolicies().Upsert(&nomad.ACLPolicy{Name: name, Rules: rules}, nil)
		must.NoError(t, err)
	}
	listNodes := func(secret string) string {
		_, text := send(t, http.MethodGet, server.url+"/v1/nodes", "", api.HeaderToken, secret)
		return strings.TrimSpace(text)
	}

	token, _, err := client.ACLTokens().Create(&nomad.ACLToken{Type: "client", Policies: []string{"ops"}, ExpirationTTL: time.Hour}, nil)
	must.NoError(t, err)
	must.Eq(t, time.Hour, token.ExpirationTime.Sub(token.CreateTime))
	must.Eq(t, `Permission denied: needs node { policy = "read" }`, listNodes(token.SecretID))
	apply("ops", `node { policy = "read" }`)
	must.Eq(t, "[]", listNodes(token.SecretID))
	_, _, err = client.ACLPolicies().Info("ops", &nomad.QueryOptions{AuthToken: token.SecretID})
	must.NoError(t, err)
	shown, _, err := client.ACLTokens().Info(token.AccessorID, &nomad.QueryOptions{AuthToken: token.SecretID})
	must.NoError(t, err)
	must.Eq(t, "", shown.SecretID)

	token.Policies = []string{"other"}
	_, _, err = client.ACLTokens().Update(token, nil)
	must.NoError(t, err)
	apply("anonymous", `node { policy = "read" }`)
	must.Eq(t, "[]", listNodes(""))
	must.Eq(t, `Permission denied: needs node { policy = "read" }`, listNodes(token.SecretID))
	must.Eq(t, "Permission denied: the token is unknown", listNodes(uuid.New()))

	brief, _, err := client.ACLTokens().Create(&nomad.ACLToken{Type: "management", ExpirationTTL: time.Millisecond}, nil)
	must.NoError(t, err)
	eventually(t, func() bool { return listNodes(brief.SecretID) == "ACL token expired" })

	for request, want := range map[[2]string]string{
		{"token", `{"Type": "client"}`}:                                                    "at least one policy",
		{"token", `{"Type": "root"}`}:                                                      "client or management",
		{"token", `{"Type": "management", "Policies": ["ops"]}`}:                           "takes no policies",
		{"token", `{"Type": "management", "ExpirationTTL": "25h"}`}:                        "to 24h0m0s",
		{"token", `{"Type": "management", "ExpirationTTL": "a day"}`}:                      "not a duration",
		{"token", `{"Type": "management", "ExpirationTime": "2020-01-01T00:00:00Z"}`}:      "must expire",
		{"token", `{"Type": "management", "SecretID": "mine"}`}:                            "remove SecretID",
		{"token", `{"Type": "client", "Roles": [{"Name": "ops"}]}`}:                        "no ACL roles",
		{"token/" + token.AccessorID, `{"Type": "management", "ExpirationTTL": "2h"}`}:     "expiry cannot change",
		{"token/" + token.AccessorID, `{"Type": "management", "SecretID": "another one"}`}: "secret cannot change",
		{"policy/p", `{"JobACL": {"JobID": "web"}}`}:                                       "also name the namespace",
		{"policy/p", `{"Rules": "nod {}"}`}:                                                `line 1: unknown block "nod"`,
		{"role", "{}"}:                                                                     "no ACL roles",
		{"auth-method", "{}"}:                                                              "no ACL auth methods",
	} {
		status, text := send(t, http.MethodPut, server.url+"/v1/acl/"+request[0], request[1], api.HeaderToken, root.Token)
		must.Eq(t, http.StatusBadRequest, status, must.Sprint(request, text))
		must.StrContains(t, text, want)
	}
}

// This test is not parallel, so the blocked read that it finds is its own.
func TestABlockingQueryChecksItsTokenAgain(t *testing.T) {
	server := startServers(t, 1, httpapi.Config{ACLEnabled: true})[0]
	root := bootstrap(t, server.url)
	token := issue(t, root, `namespace "*" { policy = "read" }`)
	waiting := block(t, apiclient.Client{Address: server.url, Token: token.SecretID}, "namespaces")
	awaitBlocked(t, 1)
	must.NoError(t, root.Delete(t.Context(), "acl/token/"+token.AccessorID, nil, nil))
	must.NoError(t, root.Put(t.Context(), "namespace/new", nil, struct{}{}, nil))
	must.True(t, apiclient.HasStatus((<-waiting).err, http.StatusForbidden))
}

func TestAClientNeverTrustsAServerWithoutACLs(t *testing.T) {
	t.Parallel()
	server := startServers(t, 1, httpapi.Config{})[0]
	client := startNode(t, server, true)
	for _, path := range []string{"/v1/jobs", "/v1/agent/self"} {
		status, text := send(t, http.MethodGet, client.url+path, "")
		must.Eq(t, http.StatusForbidden, status)
		must.StrContains(t, text, "set acl.enabled on every agent")
	}
	_, text := send(t, http.MethodPut, server.url+"/v1/acl/bootstrap", "")
	must.StrContains(t, text, "ACL support disabled")
}

func TestAWorkloadIdentityGrantsLittleAndEndsWithItsAllocation(t *testing.T) {
	t.Parallel()
	server := startServers(t, 1, httpapi.Config{ACLEnabled: true})[0]
	client := startNode(t, server, true)
	root := bootstrap(t, server.url)
	must.NoError(t, root.Put(t.Context(), "acl/policy/anonymous", nil, api.ACLPolicy{Rules: `agent { policy = "read" }`}, nil))
	alloc := place(t, root, "web")
	signed, err := rpc.SignIdentities.Call(t.Context(), client.rpc,
		&rpc.SignRequest{Credentials: client.credentials, AllocID: alloc.ID, Task: "main", Names: []string{"default"}})
	must.NoError(t, err)
	get := func(path, secret string) string {
		status, text := send(t, http.MethodGet, client.url+"/v1/"+path, "", api.HeaderToken, secret)
		return fmt.Sprint(status, " ", strings.TrimSpace(text))
	}
	jwt := signed.ByName["default"]
	must.Eq(t, "200 []", get("acl/policy/self", jwt))
	must.StrHasPrefix(t, "403 Permission denied: needs ", get("job/web", jwt))
	must.StrHasPrefix(t, "403 Permission denied: needs ", get("agent/self", jwt))
	must.StrHasPrefix(t, "200 ", get("agent/self", ""))

	_, err = rpc.Report.Call(t.Context(), client.rpc, &rpc.ReportRequest{
		Credentials: client.credentials, Reports: []structs.AllocReport{{ID: alloc.ID, ClientStatus: structs.AllocClientComplete}},
	})
	must.NoError(t, err)
	must.StrContains(t, get("acl/policy/self", jwt), "403 Permission denied: the workload identity is not valid: its allocation has ended")
}
