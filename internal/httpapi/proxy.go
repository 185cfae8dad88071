package httpapi

import (
	"context"
	"fmt"
	"net"
	"net/http"
	"net/http/httputil"

	"github.com/hashicorp/go-hclog"
)

// proxy hands a request to another agent and streams the answer back. The
// connection is a stream of an existing RPC session, so it is not worth keeping.
func (h *handler) proxy(r *request, peer string, dial func(context.Context) (net.Conn, error)) {
	(&httputil.ReverseProxy{
		Rewrite: func(p *httputil.ProxyRequest) {
			// This agent has checked where the request comes from; the next cannot.
			p.Out.URL.Scheme, p.Out.URL.Host, p.Out.Host = "http", "localhost", ""
			p.Out.Header.Del("Origin")
			p.Out.URL.RawQuery = p.In.URL.RawQuery
		},
		Transport: &http.Transport{
			DialContext:        func(ctx context.Context, _, _ string) (net.Conn, error) { return dial(ctx) },
			DisableKeepAlives:  true,
			DisableCompression: true,
		},
		FlushInterval: -1,
		ErrorLog:      h.Logger.StandardLogger(&hclog.StandardLoggerOptions{ForceLevel: hclog.Debug}),
		ErrorHandler: func(w http.ResponseWriter, _ *http.Request, err error) {
			status := statusOf(err)
			if status == http.StatusInternalServerError {
				status = http.StatusServiceUnavailable
			}
			writeError(w, status, fmt.Sprintf("cannot reach %s: %v", peer, err))
		},
	}).ServeHTTP(r.w, r.Request)
}

func (h *handler) proxyToNode(r *request, nodeID string) {
	h.proxy(r, "node "+nodeID, func(ctx context.Context) (net.Conn, error) { return h.Server.DialNode(ctx, nodeID) })
}

// askAllocNode hands a request to the node of the allocation in its path.
func (h *handler) askAllocNode(r *request) error {
	alloc, err := h.alloc(r)
	if err != nil {
		return err
	}
	h.proxyToNode(r, alloc.NodeID)
	return nil
}

// askNode hands a request to the node that it names, or else the agent's own.
func (h *handler) askNode(r *request) error {
	if r.id = r.query.Get("node_id"); r.id == "" {
		if h.NodeID == nil {
			return invalid("this agent is not a client: name a node with ?node_id=")
		}
		r.id = h.NodeID()
		r.query.Set("node_id", r.id)
		r.Request = r.Clone(r.Context())
		r.URL.RawQuery = r.query.Encode()
	}
	if h.Server == nil {
		h.proxy(r, "a server", h.DialServer)
		return nil
	}
	snapshot, err := h.current(r)
	if err != nil {
		return err
	}
	if snapshot.Node(r.id) == nil {
		return r.missing("node")
	}
	h.proxyToNode(r, r.id)
	return nil
}
