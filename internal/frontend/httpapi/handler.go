// Package httpapi serves Nomad's /v1 HTTP API.
package httpapi

import (
	"cmp"
	"context"
	"errors"
	"net"
	"net/http"
	"net/url"
	"strings"
	"time"

	"github.com/hashicorp/go-hclog"
	"github.com/prometheus/client_golang/prometheus"

	"github.com/berth-scheduler/berth/internal/api"
	"github.com/berth-scheduler/berth/internal/auth/acl"
	"github.com/berth-scheduler/berth/internal/base/errkind"
	"github.com/berth-scheduler/berth/internal/server"
	"github.com/berth-scheduler/berth/internal/transport/loadshed"
)

// Config describes the agent that serves the API.
type Config struct {
	// Server is nil on an agent that is only a client.
	Server *server.Server
	// DialServer opens a connection to a server's API. An agent without a
	// Server forwards there whatever is not about the agent itself.
	DialServer func(context.Context) (net.Conn, error)

	Name       string
	Region     string
	Datacenter string
	// NodeID returns the ID of the agent's own node. It is nil on an agent that is only a server.
	NodeID func() string

	// Public is set if the API listens on more than loopback. Otherwise requests
	// must name the agent as localhost or by address.
	Public bool
	// ACLEnabled makes each route's access rule count.
	ACLEnabled bool
	// MinTokenTTL and MaxTokenTTL bound the life of a token that expires. Zero means Nomad's bound.
	MinTokenTTL, MaxTokenTTL time.Duration
	// MaxSilentLeader is how long a server streams without hearing from a leader. Zero means a minute.
	MaxSilentLeader time.Duration
	// EnableDebug serves /debug/pprof/.
	EnableDebug bool
	// NoEventStream refuses subscriptions to events.
	NoEventStream bool
	// Gates bound the work under way. Nil means the default limits.
	Gates *loadshed.Gates
	// Metrics is what /v1/metrics serves.
	Metrics prometheus.Gatherer
	Logger  hclog.Logger
}

type handler struct {
	Config
	router   router
	policies acl.Cache
	relayed  relayedIndex
	watcher  accessWatcher
	shared   shared
}

// New returns the API of an agent. Blocking queries end with their request's
// context, so the http.Server's BaseContext should end before it shuts down.
func New(config Config) http.Handler {
	if config.Logger == nil {
		config.Logger = hclog.NewNullLogger()
	}
	if config.Metrics == nil {
		config.Metrics = prometheus.NewRegistry()
	}
	if config.Gates == nil {
		config.Gates = loadshed.Limits{}.Gates()
	}
	if config.Server != nil {
		config.Region = config.Server.Region()
	}
	return &handler{Config: config, router: newRouter(allRoutes())}
}

func (h *handler) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	w.Header().Set("X-Content-Type-Options", "nosniff")
	err := h.serve(w, r)
	if err == nil || errors.Is(err, errCallerLeft) {
		return
	}
	status := statusOf(err)
	if status == http.StatusInternalServerError && r.Context().Err() == nil {
		h.Logger.Error("request failed", "method", r.Method, "path", loggedPath(r), "error", err)
	}
	writeError(w, status, err.Error())
}

func (h *handler) serve(w http.ResponseWriter, r *http.Request) error {
	if err := checkSite(r, !h.Public); err != nil {
		return err
	}
	query, err := url.ParseQuery(r.URL.RawQuery)
	if err != nil {
		return invalid("cannot read the query: %w", err)
	}
	if err := absentFeature(r.URL.EscapedPath()); err != nil {
		return err
	}
	resource, id := h.router.find(r.URL.EscapedPath())
	if resource == nil {
		return cmp.Or(absentACLFeature(r.URL.Path), noRoute(r))
	}
	route := resource.route(r.Method)
	if route == nil {
		w.Header().Set("Allow", resource.allowed())
		writeError(w, http.StatusMethodNotAllowed, "Invalid method")
		return nil
	}
	call := &request{
		Request: r, w: w, query: query, route: route, id: id, arrived: time.Now(),
		caller: caller{grants: acl.Nothing}, load: load{gates: h.Gates},
	}
	defer call.keepBodyBytes(0)
	if err := call.checkConnection(); err != nil {
		return err
	}
	if h.Server == nil && route.reach != anyAgent {
		return h.proxyToServer(call)
	}
	if err := h.checkRegion(query.Get("region")); err != nil {
		return err
	}
	if call.needsLeader() {
		return h.answerAsLeader(call)
	}
	return h.answerFromOwnState(call)
}

// answer runs a request on this agent.
func (h *handler) answer(r *request) error {
	if err := h.admit(r); err != nil {
		return err
	}
	if r.Header.Get(api.HeaderDecideOnly) != "" {
		h.decideForOtherTasks(r)
		r.w.WriteHeader(http.StatusNoContent)
		return nil
	}
	defer r.leaveGate()
	if err := r.enterGate(r.firstGate()); err != nil {
		return err
	}
	return r.route.handle(h, r)
}

// loggedPath leaves out a token's ID, in whose place someone may have put its secret.
func loggedPath(r *http.Request) string {
	const tokenPath = "/v1/acl/token/"
	if strings.HasPrefix(r.URL.Path, tokenPath) {
		return tokenPath
	}
	return r.URL.EscapedPath()
}

func noRoute(r *http.Request) error {
	return errkind.New(errkind.NotFound, "this release of Berth has no route %s", r.URL.EscapedPath())
}

func (h *handler) checkRegion(region string) error {
	if region != "" && region != h.Region {
		return invalid("unknown region %q: this cluster is %q", region, h.Region)
	}
	return nil
}
