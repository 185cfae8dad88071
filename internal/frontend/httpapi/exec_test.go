package httpapi_test

import (
	"net/http"
	"testing"

	"github.com/shoenig/test/must"

	"github.com/berth-scheduler/berth/internal/api"
	"github.com/berth-scheduler/berth/internal/frontend/httpapi"
)

func TestCommandOnTheNodeItselfTakesAnotherCapability(t *testing.T) {
	t.Parallel()
	server := startServers(t, 1, httpapi.Config{ACLEnabled: true})[0]
	client := startNode(t, server, true)
	root := bootstrap(t, server.url)
	alloc := place(t, root, "web")
	task := "task=" + newJob("web", 1).TaskGroups[0].Tasks[0].Name
	exec := "/v1/client/allocation/" + alloc.ID + "/exec?"
	action := "/v1/job/web/action?action=greet&allocID=" + alloc.ID + "&"

	writer := issue(t, root, `namespace "default" { policy = "write" }`).SecretID
	onlyNode := issue(t, root, `namespace "default" { capabilities = ["read-job", "alloc-node-exec"] }`).SecretID
	both := issue(t, root, `namespace "default" { capabilities = ["alloc-exec", "alloc-node-exec"] }`).SecretID
	for _, c := range []struct {
		secret, path string
		status       int
		text         string
	}{
		{writer, exec + task, http.StatusForbidden, `needs alloc-node-exec in namespace "default"`},
		{writer, action + task, http.StatusForbidden, `needs alloc-node-exec in namespace "default"`},
		{onlyNode, exec + task, http.StatusForbidden, api.PermissionDenied},
		{both, exec + task, http.StatusOK, ""},
		{both, exec + "task=other", http.StatusBadRequest, `no task "other"`},
		{both, exec + task + "&ws_handshake=true", http.StatusBadRequest, api.HeaderToken},
		{both, action + task, http.StatusNotFound, `no action "greet"`},
		{both, "/v1/job/other/action?allocID=" + alloc.ID + "&" + task, http.StatusBadRequest, `not one of job "other"`},
	} {
		for _, agent := range []string{server.url, client.url} {
			status, text := send(t, http.MethodGet, agent+c.path, "", api.HeaderToken, c.secret)
			must.Eq(t, c.status, status, must.Sprint(c.path, ": ", text))
			must.StrContains(t, text, c.text)
			must.StrNotContains(t, text, c.secret)
		}
	}
}
