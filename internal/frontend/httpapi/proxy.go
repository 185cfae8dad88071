package httpapi

import (
	"cmp"
	"net"
	"net/http"
	"net/http/httputil"
	"strconv"
	"sync"

	"github.com/hashicorp/go-hclog"

	"github.com/berth-scheduler/berth/internal/api"
	"github.com/berth-scheduler/berth/internal/base/errkind"
)

// relayBuffers is an httputil.BufferPool. Without one, each answer would cost 32 KiB of garbage.
type relayBuffers struct{}

type relayBuffer [32 << 10]byte

var idleRelayBuffers = sync.Pool{New: func() any { return new(relayBuffer) }}

func (relayBuffers) Get() []byte       { return idleRelayBuffers.Get().(*relayBuffer)[:] }
func (relayBuffers) Put(buffer []byte) { idleRelayBuffers.Put((*relayBuffer)(buffer)) }

// relay hands a request to the agent on conn and streams the answer back. If it
// returns an error it has answered nothing. The connection is a stream of an
// existing RPC session, so it is not worth keeping. Only an answer without a length is flushed as it comes.
func (h *handler) relay(r *request, conn net.Conn, adjust func(*http.Request)) (failure error) {
	transport, release := transportOver(r.Context(), conn)
	defer release()
	upgraded := false
	(&httputil.ReverseProxy{
		Rewrite: func(p *httputil.ProxyRequest) {
			// This agent has checked where the request comes from; the next cannot.
			p.Out.URL.Scheme = "http"
			p.Out.URL.Host = "localhost"
			p.Out.Host = ""
			p.Out.URL.RawQuery = p.In.URL.RawQuery
			p.Out.Header.Del("Origin")
			if h.ACLEnabled {
				p.Out.Header.Set(headerNeedsACL, "true")
			}
			adjust(p.Out)
		},
		Transport: transport,
		ModifyResponse: func(answer *http.Response) error {
			if answer.StatusCode == http.StatusMisdirectedRequest {
				return errDeposed
			}
			h.relayed.note(answer.Header)
			upgraded = answer.StatusCode == http.StatusSwitchingProtocols
			answer.Header.Del("X-Content-Type-Options") // this agent has set it
			return nil
		},
		BufferPool:   relayBuffers{},
		ErrorLog:     h.Logger.StandardLogger(&hclog.StandardLoggerOptions{ForceLevel: hclog.Debug}),
		ErrorHandler: func(_ http.ResponseWriter, _ *http.Request, err error) { failure = err },
	}).ServeHTTP(r.w, r.Request)
	if upgraded {
		return nil // it is too late to answer with an error
	}
	return failure
}

func unreachable(peer string, err error) error {
	return errkind.New(cmp.Or(errkind.KindOf(err), errkind.Unavailable), "cannot reach %s: %w", peer, err)
}

// proxyToServer is how an agent that is only a client answers for the cluster.
func (h *handler) proxyToServer(r *request) error {
	conn, err := h.DialServer(r.Context())
	if err != nil {
		return unreachable("a server", err)
	}
	err = h.relay(r, conn, func(out *http.Request) {
		out.Header.Del(headerForwarded)
		out.Header.Set(headerMinIndex, strconv.FormatUint(h.relayed.Load(), 10))
	})
	switch {
	case err == nil:
		return nil
	case r.onlyReads():
		return unreachable("a server", err)
	}
	return errInDoubt
}

// proxyToNode hands over a request that this server has admitted. The node
// never sees the caller's token. The answer is cut off once the caller would be refused, by the route or by admits.
func (h *handler) proxyToNode(r *request, nodeID string, admits func(*request) bool) error {
	if err := h.checkInTouch(r); err != nil {
		return err
	}
	if err := r.enterGate(h.Gates.Waits); err != nil {
		return err
	}
	ctx, dismiss := h.whileAdmitted(r, true, func(now *request, _ caller) bool { return admits(now) })
	defer dismiss()
	r.Request = r.WithContext(ctx)
	conn, err := h.Server.Nodes.Dial(ctx, nodeID)
	if err == nil {
		err = h.relay(r, conn, func(out *http.Request) {
			out.Header.Del(api.HeaderToken)
			out.Header.Del("Authorization")
		})
	}
	if err != nil {
		return unreachable("node "+nodeID, err)
	}
	return nil
}

// askAllocNode hands a request to the node of the allocation in its path.
func (h *handler) askAllocNode(r *request) error {
	alloc, err := h.alloc(r)
	if err != nil {
		return err
	}
	return h.proxyToNode(r, alloc.NodeID, func(r *request) bool { return r.mayActIn(alloc.Namespace) })
}

// askNode hands a request to the node that it names, or else the agent's own.
func (h *handler) askNode(r *request) error {
	r.id = r.query.Get("node_id")
	if r.id == "" {
		if h.NodeID == nil {
			return invalid(api.NoOwnNode)
		}
		r.id = h.NodeID()
		r.setParam("node_id", r.id)
	}
	if h.Server == nil {
		return h.proxyToServer(r)
	}
	snapshot, err := h.current(r)
	if err != nil {
		return err
	}
	if snapshot.Node(r.id) == nil {
		return r.missing("node")
	}
	return h.proxyToNode(r, r.id, r.route.access.admits)
}
