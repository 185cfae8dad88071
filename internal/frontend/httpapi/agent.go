package httpapi

import (
	"errors"
	"net/http"
	"net/http/pprof"
	"net/netip"
	"strconv"

	"github.com/berth-scheduler/berth/internal/api"
	"github.com/berth-scheduler/berth/internal/base/errkind"
	"github.com/berth-scheduler/berth/internal/base/version"
)

func (h *handler) readLeader(r *request) error {
	return r.reply(h.Server.Leader())
}

func (h *handler) listPeers(r *request) error {
	return replyList(r, h.Server.Roster.Peers(), asStored[string])
}

func (h *handler) listRegions(r *request) error { return r.reply([]string{h.Region}) }

func (h *handler) readSelf(r *request) error {
	self := api.AgentSelf{
		Config: api.AgentConfig{NodeName: h.Name, Region: h.Region, Datacenter: h.Datacenter, EnableDebug: h.EnableDebug},
		Stats:  map[string]map[string]string{},
	}
	self.Config.Version.Version = version.Number
	if h.NodeID != nil {
		self.Config.Client.Enabled = true
		self.Stats["client"] = map[string]string{"node_id": h.NodeID()}
	}
	if h.Server != nil {
		leader, _ := netip.ParseAddrPort(h.Server.Leader()) // invalid while there is none
		self.Config.Server.Enabled, self.Member = true, h.member()
		self.Stats["nomad"] = map[string]string{
			"server": "true", "leader": strconv.FormatBool(leader == h.Server.RPCAddr()), "leader_addr": h.Server.Leader(),
		}
	}
	return r.reply(self)
}

func (h *handler) readHealth(r *request) error {
	var health api.AgentHealth
	healthy := true
	healthOf := func(problem error) *api.Health {
		if problem != nil {
			healthy = false
			return &api.Health{Message: problem.Error()}
		}
		return &api.Health{OK: true, Message: "ok"}
	}
	role := r.query.Get("type")
	if role == "client" || role == "" && h.NodeID != nil {
		health.Client = healthOf(h.clientProblem())
	}
	if role == "server" || role == "" && h.Server != nil {
		health.Server = healthOf(h.serverProblem())
	}
	if health.Client == nil && health.Server == nil {
		return invalid("parameter type=%q is not client or server", role)
	}
	if !healthy {
		r.w.Header().Set("Content-Type", "application/json")
		r.w.WriteHeader(http.StatusInternalServerError)
	}
	return r.reply(health)
}

func (h *handler) clientProblem() error {
	if h.NodeID == nil {
		return errors.New("client not enabled")
	}
	return nil
}

func (h *handler) serverProblem() error {
	switch {
	case h.Server == nil:
		return errors.New("server not enabled")
	case h.Server.Err() != nil:
		return h.Server.Err()
	case h.Server.Leader() == "":
		return errors.New("no leader")
	}
	return nil
}

func (h *handler) profile(r *request) error {
	if !h.EnableDebug {
		return errkind.New(errkind.NotFound, "profiles are off: set enable_debug = true in the agent's configuration")
	}
	switch r.id {
	case "cmdline":
		pprof.Cmdline(r.w, r.Request)
	case "profile":
		pprof.Profile(r.w, r.Request)
	case "symbol":
		pprof.Symbol(r.w, r.Request)
	case "trace":
		pprof.Trace(r.w, r.Request)
	default:
		pprof.Index(r.w, r.Request)
	}
	return nil
}
