package httpapi_test

import (
	"encoding/json"
	"net"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"slices"
	"strconv"
	"sync/atomic"
	"testing"
	"time"

	nomad "github.com/hashicorp/nomad/api"
	"github.com/prometheus/client_golang/prometheus"
	"github.com/shoenig/test/must"
	"github.com/shoenig/test/wait"

	"github.com/berth-scheduler/berth/internal/api"
	apiclient "github.com/berth-scheduler/berth/internal/api/client"
	"github.com/berth-scheduler/berth/internal/base/uuid"
	"github.com/berth-scheduler/berth/internal/frontend/httpapi"
	"github.com/berth-scheduler/berth/internal/frontend/httpapi/apitest"
	"github.com/berth-scheduler/berth/internal/server"
	"github.com/berth-scheduler/berth/internal/transport/rpc"
	structs "github.com/berth-scheduler/berth/nomad-structs"
)

// member is a server with its API, both for callers and for other agents.
type member struct {
	*server.Server
	url, dataDir string
	// intercept, if set, stands before the API when another agent asks.
	intercept atomic.Pointer[func(next http.Handler, w http.ResponseWriter, r *http.Request)]
}

func eventually(t *testing.T, condition func() bool) {
	t.Helper()
	must.Wait(t, wait.InitialSuccess(wait.BoolFunc(condition), wait.Timeout(time.Minute), wait.Gap(10*time.Millisecond)))
}

func serve(t *testing.T, listener net.Listener, handler http.Handler) {
	web := &http.Server{Handler: handler, ReadHeaderTimeout: time.Minute}
	go func() { _ = web.Serve(listener) }()
	t.Cleanup(func() { web.Close() })
}

func serveOnLoopback(t *testing.T, config httpapi.Config) (http.Handler, string) {
	config.Metrics = prometheus.NewRegistry()
	handler := httpapi.New(config)
	web := httptest.NewServer(handler)
	t.Cleanup(web.Close)
	return handler, web.URL
}

// startServers returns a cluster's servers once all know their leader, which is the first.
func startServers(t *testing.T, count int, config httpapi.Config) []*member {
	var members []*member
	var join []string
	for range count {
		m := &member{dataDir: t.TempDir()}
		var err error
		m.Server, err = server.New(server.Config{
			Name: uuid.New(), DataDir: m.dataDir, RPCAddr: netip.MustParseAddrPort("127.0.0.1:0"),
			BootstrapExpect: count, RetryJoin: join, RaftMultiplier: min(count, 4),
			HeartbeatGrace: time.Hour, // the tests' nodes send no heartbeats
		})
		must.NoError(t, err)
		t.Cleanup(func() { must.NoError(t, m.Close()) })
		config.Server = m.Server
		join = []string{m.RPCAddr().String()}
		var handler http.Handler
		handler, m.url = serveOnLoopback(t, config)
		serve(t, m.APIListener(), http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			if intercept := m.intercept.Load(); intercept != nil {
				(*intercept)(handler, w, r)
			} else {
				handler.ServeHTTP(w, r)
			}
		}))
		members = append(members, m)
	}
	eventually(t, func() bool {
		i := slices.IndexFunc(members, func(m *member) bool { return m.Leader() == m.RPCAddr().String() })
		if i < 0 || slices.ContainsFunc(members, func(m *member) bool { return m.Leader() == "" }) {
			return false
		}
		members[0], members[i] = members[i], members[0]
		return members[0].AwaitConsistent(t.Context()) == nil
	})
	return members
}

// node is an agent that is only a client. Its own routes echo the headers that they get.
type node struct {
	rpc         *rpc.Client
	credentials rpc.Credentials
	url         string
}

func startNode(t *testing.T, through *member, withACLs bool) *node {
	spec := apitest.Node(100)
	n := &node{
		rpc:         rpc.NewClient([]string{through.RPCAddr().String()}, nil),
		credentials: rpc.Credentials{NodeID: spec.ID, Secret: uuid.New()},
	}
	t.Cleanup(func() { n.rpc.Close() })
	_, err := rpc.Register.Call(t.Context(), n.rpc, &rpc.RegisterRequest{Credentials: n.credentials, Node: spec})
	must.NoError(t, err)
	serve(t, n.rpc.HTTPListener(), http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		_ = json.NewEncoder(w).Encode(r.Header)
		if r.URL.Query().Has("follow") && http.NewResponseController(w).Flush() == nil {
			<-r.Context().Done()
		}
	}))
	_, n.url = serveOnLoopback(t, httpapi.Config{
		DialServer: n.rpc.DialHTTP, NodeID: func() string { return spec.ID }, Region: through.Region(), ACLEnabled: withACLs,
	})
	return n
}

func (n *node) complete(t *testing.T, allocID string) {
	_, err := rpc.Report.Call(t.Context(), n.rpc, &rpc.ReportRequest{
		Credentials: n.credentials, Reports: []structs.AllocReport{{ID: allocID, ClientStatus: structs.AllocClientComplete}},
	})
	must.NoError(t, err)
}

// place runs a job of one replica, and returns its allocation.
func place(t *testing.T, client apiclient.Client, id string) *api.AllocationStub {
	t.Helper()
	job := newJob(id, 1)
	job.TaskGroups[0].Tasks[0].Env = map[string]string{"PASSWORD": "hunter2"}
	job.TaskGroups[0].Tasks[0].Identity = &nomad.WorkloadIdentity{Env: true}
	must.NoError(t, client.Put(t.Context(), "jobs", nil, map[string]any{"Job": job}, nil))
	var allocs []*api.AllocationStub
	eventually(t, func() bool {
		_, err := client.Get(t.Context(), api.JobPath(id)+"/allocations", nil, &allocs)
		return err == nil && len(allocs) == 1
	})
	return allocs[0]
}

// answer is the outcome of a GET that runs in the background.
type answer struct {
	err  error
	meta apiclient.Meta
}

func block(t *testing.T, client apiclient.Client, path string) <-chan answer {
	meta, err := client.Get(t.Context(), path, nil, nil)
	must.NoError(t, err)
	done := make(chan answer, 1)
	go func() {
		index := strconv.FormatUint(meta.Index, 10)
		meta, err := client.Get(t.Context(), path, map[string][]string{"index": {index}}, nil)
		done <- answer{err, meta}
	}()
	return done
}
