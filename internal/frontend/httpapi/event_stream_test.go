package httpapi_test

import (
	"encoding/json"
	"fmt"
	"net/http"
	"net/url"
	"testing"
	"time"

	nomad "github.com/hashicorp/nomad/api"
	"github.com/shoenig/test/must"

	"github.com/berth-scheduler/berth/internal/api"
	apiclient "github.com/berth-scheduler/berth/internal/api/client"
	"github.com/berth-scheduler/berth/internal/frontend/httpapi"
	"github.com/berth-scheduler/berth/internal/frontend/httpapi/apitest"
)

// nextEvent reads a stream up to the first event that a test accepts.
func nextEvent(t *testing.T, stream <-chan *nomad.Events, accepts func(*nomad.Event) bool) *nomad.Event {
	t.Helper()
	for patience := time.After(time.Minute); ; {
		select {
		case frame := <-stream:
			must.NoError(t, frame.Err)
			for _, event := range frame.Events {
				must.Eq(t, frame.Index, event.Index)
				if accepts(&event) {
					return &event
				}
			}
		case <-patience:
			t.Fatal("the event did not come")
		}
	}
}

func TestEventsThroughNomadsClient(t *testing.T) {
	cluster, client := start(t)
	follow := func(topic nomad.Topic, key string, index uint64) <-chan *nomad.Events {
		stream, err := client.EventStream().Stream(t.Context(), map[nomad.Topic][]string{topic: {key}}, index, nil)
		must.NoError(t, err)
		return stream
	}
	first := func(*nomad.Event) bool { return true }
	nodes, jobs := follow(nomad.TopicNode, "*", 0), follow(nomad.TopicJob, "web", 0)
	allocs, evals := follow(nomad.TopicAllocation, "web", 0), follow(nomad.TopicEvaluation, "web", 0)
	deployments := follow(nomad.TopicDeployment, "web", 0)

	spec := apitest.Node(10)
	cluster.Add(t, spec)
	node, err := nextEvent(t, nodes, first).Node()
	must.NoError(t, err)
	must.Eq(t, spec.Name, node.Name)

	run(t, client, newJob("other", 1))
	web := newJob("web", 1)
	web.Update = nomad.DefaultUpdateStrategy()
	done := run(t, client, web)
	registered := nextEvent(t, jobs, first)
	job, err := registered.Job()
	must.NoError(t, err)
	must.Eq(t, "JobRegistered web pending", fmt.Sprint(registered.Type, " ", *job.ID, " ", *job.Status))
	eval, err := nextEvent(t, evals, first).Evaluation()
	must.NoError(t, err)
	must.Eq(t, done.ID, eval.ID)
	deployment, err := nextEvent(t, deployments, first).Deployment()
	must.NoError(t, err)
	must.Eq(t, done.DeploymentID, deployment.ID)
	nextEvent(t, allocs, func(event *nomad.Event) bool {
		alloc, err := event.Allocation()
		must.NoError(t, err)
		must.Eq(t, []string{"web", deployment.ID}, event.FilterKeys)
		return alloc.ClientStatus == "running"
	})

	_, _, err = client.Jobs().Deregister("web", true, nil)
	must.NoError(t, err)
	again := follow(nomad.TopicJob, "web", registered.Index)
	must.Eq(t, registered, nextEvent(t, again, first))
	_, deleted, err := nextEvent(t, again, func(event *nomad.Event) bool { return event.Type == "JobDeregistered" }).DeregisteredJob()
	must.NoError(t, err)
	must.True(t, deleted)

	status, text := send(t, http.MethodGet, cluster.URL+"/v1/event/stream?topic=Jobs", "")
	must.Eq(t, http.StatusBadRequest, status)
	must.StrContains(t, text, `no topic "Jobs"`)
}

func TestAStreamShowsWhatItsTokenMaySeeAndEndsWithIt(t *testing.T) {
	t.Parallel()
	server := startServers(t, 1, httpapi.Config{ACLEnabled: true})[0]
	node := startNode(t, server, true)
	root := bootstrap(t, server.url)
	must.NoError(t, root.Put(t.Context(), "namespace/hidden", nil, struct{}{}, nil))
	token := issue(t, root, `namespace "default" { policy = "read" }`)
	reader := apiclient.Client{Address: node.url, Token: token.SecretID, Namespace: api.AllNamespaces}
	for _, topic := range []string{"*", "*:own", "Node", "NodePool", "ACLToken"} {
		_, err := reader.Stream(t.Context(), "event/stream", url.Values{"topic": {"Job", topic}})
		must.True(t, apiclient.HasStatus(err, http.StatusForbidden), must.Sprint(topic))
	}
	body, err := reader.Stream(t.Context(), "event/stream", url.Values{"topic": {"Job"}})
	must.NoError(t, err)
	defer body.Close()
	frames := json.NewDecoder(body)
	next := func() (frame api.EventFrame) {
		must.NoError(t, frames.Decode(&frame))
		for _, event := range frame.Events {
			must.Eq(t, "own", event.Key)
		}
		return frame
	}
	must.Eq(t, api.EventFrame{}, next())

	place(t, root.In("hidden"), "hidden")
	place(t, root, "own")
	for len(next().Events) == 0 {
	}
	must.NoError(t, root.Delete(t.Context(), "acl/token/"+token.AccessorID, nil, nil))
	place(t, root, "later")
	last := next()
	for last.Error == "" {
		last = next()
	}
	must.StrHasPrefix(t, "Permission denied: ", last.Error)
	must.StrContains(t, last.Error, ": to go on, subscribe again with index=")
}
