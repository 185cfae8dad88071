package httpapi_test

import (
	"context"
	"fmt"
	"net"
	"net/http"
	"net/url"
	"sync/atomic"
	"testing"

	nomad "github.com/hashicorp/nomad/api"
	"github.com/shoenig/test/must"

	"github.com/berth-scheduler/berth/internal/api"
	apiclient "github.com/berth-scheduler/berth/internal/api/client"
	"github.com/berth-scheduler/berth/internal/frontend/httpapi"
	"github.com/berth-scheduler/berth/internal/transport/rpc"
	structs "github.com/berth-scheduler/berth/nomad-structs"
)

// startRoamingClient returns the URL of a client agent that takes each request to the next of some servers.
func startRoamingClient(t *testing.T, servers ...*member) string {
	var links []*rpc.Client
	for _, server := range servers {
		link := rpc.NewClient([]string{server.RPCAddr().String()}, nil)
		t.Cleanup(func() { link.Close() })
		links = append(links, link)
	}
	var dials atomic.Int32
	dial := func(ctx context.Context) (net.Conn, error) { return links[int(dials.Add(1))%len(links)].DialHTTP(ctx) }
	_, url := serveOnLoopback(t, httpapi.Config{DialServer: dial, Region: servers[0].Region(), ACLEnabled: true})
	return url
}

func TestAStaleReadHasWhatTheAgentAnswered(t *testing.T) {
	t.Parallel()
	servers := startServers(t, 3, httpapi.Config{ACLEnabled: true})
	root := bootstrap(t, servers[0].url)
	startNode(t, servers[0], true)
	stale := url.Values{"stale": {""}}

	for i, address := range []string{servers[1].url, startRoamingClient(t, servers[1:]...)} {
		agent, name := apiclient.Client{Address: address, Token: root.Token}, fmt.Sprint("new", i)
		mustShow := func(path string) {
			t.Helper()
			_, err := agent.Get(t.Context(), path, stale, nil)
			must.NoError(t, err, must.Sprint(path))
		}
		for path, body := range map[string]string{
			"namespace/" + name:  `{}`,
			"node/pool/" + name:  `{}`,
			"var/" + name:        `{"Items": {"a": "b"}}`,
			"acl/policy/" + name: `{"Rules": "node { policy = \"read\" }"}`,
		} {
			status, text := send(t, http.MethodPut, address+"/v1/"+path, body, api.HeaderToken, root.Token)
			must.Eq(t, http.StatusOK, status, must.Sprint(text))
			mustShow(path)
		}
		must.NoError(t, agent.Delete(t.Context(), "var/"+name, nil, nil))
		_, err := agent.Get(t.Context(), "var/"+name, stale, nil)
		must.True(t, apiclient.HasStatus(err, http.StatusNotFound))

		holder := apiclient.Client{Address: address, Token: issue(t, agent, `node { policy = "read" }`).SecretID}
		_, err = holder.Get(t.Context(), "nodes", stale, nil)
		must.NoError(t, err)

		// What a read has shown counts too, whoever wrote it.
		job := newJob(name, 1)
		job.Update = nomad.DefaultUpdateStrategy()
		var written api.JobWriteResponse
		must.NoError(t, root.Put(t.Context(), "jobs", nil, map[string]any{"Job": job}, &written))
		var eval api.Evaluation
		eventually(t, func() bool {
			_, err := agent.Get(t.Context(), "evaluation/"+written.EvalID, nil, &eval)
			return err == nil && eval.Status != structs.EvalStatusPending
		})
		mustShow("deployment/" + eval.DeploymentID)
	}
}

func TestAServerThatCannotCatchUpStillAnswersStaleReads(t *testing.T) {
	t.Parallel()
	servers := startServers(t, 3, httpapi.Config{})
	follower := servers[1]
	ask := func() {
		status, text := send(t, http.MethodGet, follower.url+"/v1/namespaces?stale", "", httpapi.HeaderMinIndex, "999999")
		must.Eq(t, http.StatusOK, status, must.Sprint(text))
		must.StrContains(t, text, "default")
	}
	ask() // the client agent was of another cluster before
	must.NoError(t, servers[2].Close())
	must.NoError(t, servers[0].Close())
	ask()
}
