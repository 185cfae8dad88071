package network

import (
	"context"
	"fmt"
	"log"
	"net"
	"net/http"
	"net/http/httputil"
	"net/netip"
	"slices"
	"strconv"
	"sync"
	"time"

	"github.com/hashicorp/go-hclog"
	"golang.org/x/net/netutil"

	"github.com/berth-scheduler/berth/client/internal/network/balancer"
	"github.com/berth-scheduler/berth/client/internal/network/reach"
	"github.com/berth-scheduler/berth/internal/base/sandbox"
)

// These keep the callers of an exposed path from using up the agent.
const (
	exposedConnections = 64
	exposedHeaderLimit = 10 * time.Second
	exposedIdleLimit   = time.Minute
)

// exposedPaths serves the paths of Connect's expose blocks. NAT would open the whole of a server that listens only on loopback.
type exposedPaths struct {
	mu      sync.Mutex
	servers map[string][]*http.Server // by container ID
}

// start does nothing if a exposes no path, or they are being served.
func (e *exposedPaths) start(a *Attachment, logger hclog.Logger) error {
	e.mu.Lock()
	defer e.mu.Unlock()
	if len(a.Connect.Exposed) == 0 || e.servers[a.ContainerID] != nil {
		return nil
	}
	if e.servers == nil {
		e.servers = map[string][]*http.Server{}
	}
	byPort := map[uint16][]balancer.ExposedPath{}
	for _, path := range a.Connect.Exposed {
		byPort[path.Port] = append(byPort[path.Port], path)
	}
	errorLog := logger.With("alloc_id", a.ContainerID).StandardLogger(&hclog.StandardLoggerOptions{ForceLevel: hclog.Debug})
	for port, paths := range byPort {
		var listener net.Listener
		err := sandbox.InNetwork(a.NamespacePath, func() (err error) {
			listener, err = net.Listen("tcp", ":"+strconv.Itoa(int(port)))
			return err
		})
		if err != nil {
			return fmt.Errorf("expose the path %s: %w", paths[0].Path, err)
		}
		server := &http.Server{
			Handler: relayPaths(a.NamespacePath, paths, errorLog), ErrorLog: errorLog, Protocols: new(http.Protocols),
			ReadHeaderTimeout: exposedHeaderLimit, IdleTimeout: exposedIdleLimit, MaxHeaderBytes: 64 << 10,
		}
		server.Protocols.SetHTTP1(true)
		server.Protocols.SetUnencryptedHTTP2(true)
		e.servers[a.ContainerID] = append(e.servers[a.ContainerID], server)
		go func() { _ = server.Serve(netutil.LimitListener(listener, exposedConnections)) }() // It ends when it is closed.
	}
	return nil
}

// relayPaths passes on the requests for exactly these paths.
func relayPaths(namespace string, paths []balancer.ExposedPath, errorLog *log.Logger) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, request *http.Request) {
		i := slices.IndexFunc(paths, func(p balancer.ExposedPath) bool { return p.Path == request.URL.EscapedPath() })
		if i < 0 {
			http.NotFound(w, request)
			return
		}
		request.Header.Del("Upgrade") // A connection that has switched protocols could ask for anything.
		relayTo(namespace, paths[i].To, paths[i].HTTP2, errorLog).ServeHTTP(w, request)
	})
}

// relayTo keeps no connection, since one would outlive the allocation.
func relayTo(namespace string, server netip.AddrPort, http2 bool, errorLog *log.Logger) http.Handler {
	transport := &http.Transport{
		DialContext: func(ctx context.Context, _, _ string) (net.Conn, error) {
			return reach.DialFrom(ctx, namespace, "tcp", server)
		},
		DisableKeepAlives: true, DisableCompression: true, MaxResponseHeaderBytes: 64 << 10, Protocols: new(http.Protocols),
	}
	transport.Protocols.SetHTTP1(!http2)
	transport.Protocols.SetUnencryptedHTTP2(http2)
	return &httputil.ReverseProxy{Transport: transport, ErrorLog: errorLog, Rewrite: func(r *httputil.ProxyRequest) {
		r.Out.URL.Scheme, r.Out.URL.Host = "http", server.String()
	}}
}

func (e *exposedPaths) stop(containerID string) {
	e.mu.Lock()
	defer e.mu.Unlock()
	closeServers(e.servers[containerID])
	delete(e.servers, containerID)
}

func (e *exposedPaths) stopAll() {
	e.mu.Lock()
	defer e.mu.Unlock()
	for _, servers := range e.servers {
		closeServers(servers)
	}
	clear(e.servers)
}

func closeServers(servers []*http.Server) {
	for _, server := range servers {
		_ = server.Close() // Nothing is buffered.
	}
}
