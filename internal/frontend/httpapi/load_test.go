package httpapi_test

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"runtime"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/iotest"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/shoenig/test/must"

	"github.com/berth-scheduler/berth/internal/api"
	apiclient "github.com/berth-scheduler/berth/internal/api/client"
	"github.com/berth-scheduler/berth/internal/frontend/httpapi"
	"github.com/berth-scheduler/berth/internal/frontend/httpapi/apitest"
	"github.com/berth-scheduler/berth/internal/ops/simnode"
	"github.com/berth-scheduler/berth/internal/transport/loadshed"
)

const (
	smallVariable = `{"Items": {"a": "b"}}`
	jobBody       = `{"Job": {"ID": "web", "TaskGroups": [{"Name": "g", "Tasks": [{"Name": "t", "Driver": "raw_exec", "Config": {"command": "a"}}]}]}}`
)

var largeVariable = smallVariable + strings.Repeat(" ", 2<<20)

// figure reads one of a gate's metrics.
func figure(t *testing.T, gate *loadshed.Gate, name string) int64 {
	registry := prometheus.NewRegistry()
	registry.MustRegister(gate)
	families, err := registry.Gather()
	must.NoError(t, err)
	for _, family := range families {
		if family.GetName() == "berth_limit_"+name {
			return int64(family.GetMetric()[0].GetGauge().GetValue())
		}
	}
	t.Fatalf("there is no metric %s", name)
	return 0
}

// jam fills a gate. It also crowds its queue, which spares a refusal the wait.
func jam(t *testing.T, gate *loadshed.Gate) (unjam func()) {
	capacity := figure(t, gate, "capacity")
	must.NoError(t, gate.Enter(t.Context(), capacity))
	ctx, cancel := context.WithCancel(t.Context())
	var queued sync.WaitGroup
	for range 300 {
		queued.Go(func() { _ = gate.Enter(ctx, 1) })
	}
	return func() {
		cancel()
		queued.Wait()
		gate.Leave(capacity)
	}
}

func gated(t *testing.T, limits loadshed.Limits) (*loadshed.Gates, http.Handler, string) {
	t.Parallel()
	cluster, gates := apitest.Start(t), limits.Gates()
	cluster.AddPassive(t, simnode.Generate(100)...)
	handler, url := serveOnLoopback(t, httpapi.Config{Server: cluster.Server, Gates: gates})
	return gates, handler, url
}

func TestEachKindOfLoadIsRefusedApart(t *testing.T) {
	gates, _, url := gated(t, loadshed.Limits{Writes: 1, CostlyReads: 1, Waits: 1})
	all := []*loadshed.Gate{gates.Writes, gates.CostlyReads, gates.Waits, gates.Snapshots, gates.Bodies}
	send(t, http.MethodPut, url+"/v1/jobs", jobBody)
	asTask := []string{api.HeaderToken, "a.b.c"}
	const farAhead = "?index=1000000&wait=1ms"
	requests := []struct {
		line, body string
		needs      []*loadshed.Gate
		headers    []string
	}{
		{line: "PUT jobs", body: jobBody, needs: all[:1]},
		{line: "DELETE var/gone", needs: all[:1]},
		{line: "PUT var/large", body: largeVariable, needs: []*loadshed.Gate{gates.Writes, gates.Bodies}},
		{line: "PUT var/a?lock-renew", body: `{"Lock": {"ID": "a"}}`},
		{line: "PUT jobs?lock-renew", body: jobBody, needs: all[:1]},
		{line: "PUT job/web/plan", body: jobBody, needs: all[:2]},
		{line: "GET nodes", needs: all[1:2]},
		{line: "GET nodes" + farAhead, needs: all[1:3]},
		{line: "GET nodes", needs: all[1:2], headers: asTask},
		{line: `GET jobs?filter=ID=="a"`, needs: all[1:2]},
		{line: "GET capacity", needs: all[1:2]},
		{line: "GET job/web/explain", needs: all[1:2]},
		{line: "PUT search", body: "{}", needs: all[1:2]},
		{line: "GET job/web/summary" + farAhead, needs: all[2:3]},
		{line: "GET var/a" + farAhead, needs: all[2:3]},
		{line: "HEAD event/stream", needs: all[2:3]},
		{line: "GET operator/snapshot", needs: all[3:4]},
		{line: "GET var/a" + farAhead, headers: asTask},
		{line: "GET services" + farAhead, headers: asTask},
		{line: "GET jobs"},
		{line: "GET job/web/summary?index=1"},
		{line: "GET agent/health"},
		{line: "GET status/leader"},
		{line: "GET metrics"},
	}
	for i, gate := range all {
		unjam := jam(t, gate)
		for _, request := range requests {
			method, path, _ := strings.Cut(request.line, " ")
			status, text := send(t, method, url+"/v1/"+path, request.body, request.headers...)
			must.Eq(t, slices.Contains(request.needs, gate), status == http.StatusTooManyRequests,
				must.Sprintf("%s with gate %d full: %d %.100s", request.line, i, status, text))
			must.Less(t, http.StatusInternalServerError, status)
		}
		unjam()
		for _, gate := range all {
			eventually(t, func() bool { return figure(t, gate, "used") == 0 })
		}
	}
}

func TestARefusalReachesTheCallerOfAFollowerAndChangesNothing(t *testing.T) {
	t.Parallel()
	gates := loadshed.Limits{Writes: 1}.Gates()
	follower := startServers(t, 3, httpapi.Config{Gates: gates})[1]
	unjam := jam(t, gates.Writes)
	answer, err := http.Post(follower.url+"/v1/var/a", "application/json", strings.NewReader(smallVariable))
	must.NoError(t, err)
	answer.Body.Close()
	unjam()
	must.Eq(t, http.StatusTooManyRequests, answer.StatusCode)
	must.Eq(t, "1", answer.Header.Get("Retry-After"))
	status, _ := send(t, http.MethodGet, follower.url+"/v1/var/a", "")
	must.Eq(t, http.StatusNotFound, status)
}

// stalledReader is a caller that takes nothing of its answer until the test ends.
type stalledReader struct {
	*httptest.ResponseRecorder
	stall func()
}

func (s stalledReader) Write([]byte) (int, error) {
	s.stall()
	return 0, io.ErrClosedPipe
}

func TestSlowCallersHoldUpNobody(t *testing.T) {
	cores := runtime.GOMAXPROCS(0)
	gates, handler, url := gated(t, loadshed.Limits{Writes: 1, CostlyReads: cores + 1})
	var slow sync.WaitGroup
	t.Cleanup(slow.Wait)
	stalled := make(chan struct{})
	for range cores {
		reader := stalledReader{httptest.NewRecorder(), func() { stalled <- struct{}{}; <-t.Context().Done() }}
		slow.Go(func() {
			handler.ServeHTTP(reader, httptest.NewRequest(http.MethodGet, "http://localhost/v1/nodes", nil))
		})
		<-stalled
	}
	body, sender := io.Pipe()
	defer sender.Close()
	slow.Go(func() {
		handler.ServeHTTP(httptest.NewRecorder(), httptest.NewRequest(http.MethodPut, "http://localhost/v1/var/slow", body))
	})
	_, err := fmt.Fprint(sender, largeVariable)
	must.NoError(t, err)
	must.Eq(t, 32<<20, figure(t, gates.Bodies, "used"), must.Sprint("a body of unknown length counts as the largest"))

	status, _ := send(t, http.MethodPut, url+"/v1/var/large", largeVariable)
	must.Eq(t, http.StatusOK, status)
	status, _ = send(t, http.MethodGet, url+"/v1/nodes", "")
	must.Eq(t, http.StatusOK, status)
}

func TestABodyThatIsTooLargeIsRefusedUnread(t *testing.T) {
	_, handler, _ := gated(t, loadshed.Limits{})
	w := httptest.NewRecorder()
	request := httptest.NewRequest(http.MethodPut, "http://localhost/v1/jobs", iotest.ErrReader(loadshed.ErrStalled))
	handler.ServeHTTP(w, request)
	must.Eq(t, http.StatusRequestTimeout, w.Code)
	w = httptest.NewRecorder()
	request.ContentLength = 100 << 20
	handler.ServeHTTP(w, request)
	must.Eq(t, http.StatusRequestEntityTooLarge, w.Code)
}

func TestCallersWithoutATokenTakeNoRoomForBodies(t *testing.T) {
	t.Parallel()
	gates := loadshed.Limits{}.Gates()
	_, url := serveOnLoopback(t, httpapi.Config{Server: apitest.Start(t).Server, Gates: gates, ACLEnabled: true})
	defer jam(t, gates.Bodies)()
	for line, want := range map[string]int{
		"PUT jobs":          http.StatusForbidden,
		"PUT search":        http.StatusRequestEntityTooLarge,
		"PUT acl/bootstrap": http.StatusRequestEntityTooLarge,
		"GET namespaces":    http.StatusRequestEntityTooLarge,
	} {
		method, path, _ := strings.Cut(line, " ")
		status, text := send(t, method, url+"/v1/"+path, "{}"+strings.Repeat(" ", 100<<10))
		must.Eq(t, want, status, must.Sprint(line, ": ", text))
	}
}

func TestAFilterCannotHoldAProcessor(t *testing.T) {
	_, handler, url := gated(t, loadshed.Limits{})
	meta := map[string]string{}
	for i := range 100 {
		meta[fmt.Sprint("key", i)] = "value"
	}
	client := apiclient.Client{Address: url}
	must.NoError(t, client.Put(t.Context(), "namespace/a", nil, map[string]any{"Meta": meta}, nil))
	list := func(depth int) error {
		filter := strings.Repeat("all Meta as key { ", depth) + `Name == "a"` + strings.Repeat(" }", depth)
		_, err := client.Get(t.Context(), "namespaces", map[string][]string{"prefix": {"a"}, "filter": {filter}}, nil)
		return err
	}
	must.NoError(t, list(2))
	must.ErrorContains(t, list(5), "nest fewer")

	left, leave := context.WithCancel(t.Context())
	leave()
	w := httptest.NewRecorder()
	handler.ServeHTTP(w, httptest.NewRequestWithContext(left, http.MethodGet, "http://localhost/v1/nodes?stale&filter=Name==a", nil))
	must.Eq(t, http.StatusServiceUnavailable, w.Code)
}
