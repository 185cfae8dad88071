package httpapi_test

import (
	"net/http"
	"net/http/httptest"
	"strconv"
	"sync/atomic"
	"testing"
	"time"

	"github.com/shoenig/test/must"

	"github.com/berth-scheduler/berth/internal/api"
	apiclient "github.com/berth-scheduler/berth/internal/api/client"
	"github.com/berth-scheduler/berth/internal/frontend/httpapi"
)

func readHeaders(t *testing.T, url string) http.Header {
	t.Helper()
	request, err := http.NewRequestWithContext(t.Context(), http.MethodGet, url, nil)
	must.NoError(t, err)
	response, err := http.DefaultClient.Do(request)
	must.NoError(t, err)
	response.Body.Close()
	must.Eq(t, http.StatusOK, response.StatusCode)
	return response.Header
}

func TestAnyAgentAnswersThroughAnElection(t *testing.T) {
	t.Parallel()
	servers := startServers(t, 3, httpapi.Config{ACLEnabled: true})
	client := startNode(t, servers[1], true)
	root := bootstrap(t, servers[2].url)
	alloc := place(t, apiclient.Client{Address: client.url, Token: root.Token}, "web")

	for _, url := range []string{servers[0].url, servers[1].url, servers[2].url, client.url} {
		token := issue(t, root, `namespace "default" { capabilities = ["read-logs"] }`).SecretID
		for header, value := range map[string]string{api.HeaderToken: token, "Authorization": "Bearer " + token} {
			status, seenByNode := send(t, http.MethodGet, url+"/v1/client/fs/logs/"+alloc.ID, "", header, value)
			must.Eq(t, http.StatusOK, status, must.Sprint(seenByNode))
			must.StrContains(t, seenByNode, "User-Agent")
			must.StrNotContains(t, seenByNode, token)
		}
	}

	waiting := block(t, root, "namespaces")
	must.NoError(t, servers[0].Close())
	_, err := root.Get(t.Context(), "jobs", nil, nil)
	must.NoError(t, err)
	must.NoError(t, root.Put(t.Context(), "namespace/later", nil, struct{}{}, nil))
	must.NoError(t, (<-waiting).err)
}

func TestOnlyWhatIsSafeIsRepeated(t *testing.T) {
	t.Parallel()
	servers := startServers(t, 3, httpapi.Config{})
	leader, follower := servers[0], servers[1]
	var arrivals atomic.Int32
	spoilFirst := func(spoil func(http.Handler, http.ResponseWriter, *http.Request)) {
		arrivals.Store(0)
		leader.intercept.Store(new(func(next http.Handler, w http.ResponseWriter, r *http.Request) {
			if arrivals.Add(1) == 1 {
				spoil(next, w, r)
			} else {
				next.ServeHTTP(w, r)
			}
		}))
	}
	loseAnswer := func(next http.Handler, _ http.ResponseWriter, r *http.Request) {
		next.ServeHTTP(httptest.NewRecorder(), r)
		panic(http.ErrAbortHandler)
	}

	spoilFirst(loseAnswer)
	status, text := send(t, http.MethodPut, follower.url+"/v1/namespace/once", "{}")
	must.Eq(t, http.StatusServiceUnavailable, status)
	must.StrContains(t, text, "may or may not")
	must.Eq(t, 1, arrivals.Load())

	spoilFirst(loseAnswer)
	_, text = send(t, http.MethodPut, follower.url+"/v1/search", `{"Prefix": "on"}`)
	must.StrContains(t, text, `"once"`)

	spoilFirst(func(_ http.Handler, w http.ResponseWriter, _ *http.Request) {
		w.WriteHeader(http.StatusMisdirectedRequest)
	})
	status, _ = send(t, http.MethodPut, follower.url+"/v1/namespace", `{"Name": "resent"}`)
	must.Eq(t, http.StatusOK, status)
	must.NotNil(t, leader.State().Snapshot().Namespace("resent"))

	status, _ = send(t, http.MethodGet, follower.url+"/v1/jobs", "", httpapi.HeaderForwarded, "another")
	must.Eq(t, http.StatusMisdirectedRequest, status)
	must.Eq(t, "true", readHeaders(t, follower.url+"/v1/jobs?stale").Get(api.HeaderKnownLeader))
	must.Eq(t, 2, arrivals.Load())
	must.Eq(t, "0", readHeaders(t, follower.url+"/v1/jobs").Get(api.HeaderLastContact))
}

func TestWithoutAQuorumOnlyStaleReadsAreAnswered(t *testing.T) {
	t.Parallel()
	servers := startServers(t, 3, httpapi.Config{})
	deposed := servers[0]
	waiting := block(t, apiclient.Client{Address: deposed.url}, "jobs")
	must.NoError(t, servers[1].Close())
	must.NoError(t, servers[2].Close())
	must.True(t, apiclient.HasStatus((<-waiting).err, http.StatusServiceUnavailable))

	header := readHeaders(t, deposed.url+"/v1/jobs?stale")
	must.Eq(t, "false", header.Get(api.HeaderKnownLeader))
	silence, err := strconv.Atoi(header.Get(api.HeaderLastContact))
	must.NoError(t, err)
	must.Positive(t, silence)
	_, leader := send(t, http.MethodGet, deposed.url+"/v1/status/leader", "")
	must.Eq(t, "\"\"\n", leader)
	readHeaders(t, deposed.url+"/v1/status/peers")
}

func TestBlockingQueriesFollowTheLeaderWithTheRestOfTheirWait(t *testing.T) {
	t.Parallel()
	const queries = 200
	servers := startServers(t, 3, httpapi.Config{})
	var arrivals atomic.Int32
	var longestWait atomic.Int64
	for i, server := range servers {
		server.intercept.Store(new(func(next http.Handler, w http.ResponseWriter, r *http.Request) {
			wait, _ := time.ParseDuration(r.URL.Query().Get("wait")) // 0 for none
			if i == 0 && r.URL.Query().Has("index") {
				arrivals.Add(1)
			} else if wait > 0 {
				longestWait.Store(max(longestWait.Load(), int64(wait)))
			}
			next.ServeHTTP(w, r)
		}))
	}
	var waiting []<-chan answer
	for i := range queries {
		waiting = append(waiting, block(t, apiclient.Client{Address: servers[1+i%2].url}, "namespaces"))
	}
	eventually(t, func() bool { return arrivals.Load() >= queries })

	must.NoError(t, servers[0].Close())
	eventually(t, func() bool { return longestWait.Load() > 0 })
	must.Less(t, 5*time.Minute, time.Duration(longestWait.Load()))
	must.NoError(t, apiclient.Client{Address: servers[1].url}.Put(t.Context(), "namespace/later", nil, struct{}{}, nil))
	for _, query := range waiting {
		answered := <-query
		must.NoError(t, answered.err)
		must.Greater(t, 1, answered.meta.Index)
	}
}
