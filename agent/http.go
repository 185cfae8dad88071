package agent

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/netip"
	"slices"
	"time"

	"github.com/hashicorp/go-hclog"

	"github.com/berth-scheduler/berth/internal/frontend/httpapi"
	"github.com/berth-scheduler/berth/internal/frontend/web"
	"github.com/berth-scheduler/berth/internal/transport/loadshed"
)

// drainLimit is how long requests get to finish when the agent stops.
const drainLimit = 5 * time.Second

func (a *Agent) listenHTTP() error {
	for _, address := range a.config.HTTP {
		port, err := net.ListenTCP("tcp", net.TCPAddrFromAddrPort(address))
		if err != nil {
			return fmt.Errorf("cannot serve the HTTP API: %w: stop whatever uses the address, or change ports.http or bind_addr", err)
		}
		listener := a.httpQuota.Guard(port)
		if a.config.TLS.HTTP {
			listener = tls.NewListener(listener, a.certificates.HTTPS())
		}
		a.listeners = append(a.listeners, listener)
	}
	return nil
}

func (a *Agent) handler() http.Handler {
	api := httpapi.Config{
		Server:        a.server,
		Name:          a.config.Node.NodeName,
		Region:        a.config.Node.Region,
		Datacenter:    a.config.Node.Datacenter,
		Public:        slices.ContainsFunc(a.config.HTTP, func(bound netip.AddrPort) bool { return !bound.Addr().IsLoopback() }),
		ACLEnabled:    a.config.ACL.Enabled,
		MinTokenTTL:   a.config.ACL.MinTokenTTL,
		MaxTokenTTL:   a.config.ACL.MaxTokenTTL,
		EnableDebug:   a.config.EnableDebug,
		NoEventStream: a.config.Server.NoEventStream,
		Gates:         a.gates,
		Metrics:       a.newMetrics(),
		Logger:        a.log.Named("http"),
	}
	if a.client != nil {
		api.NodeID, api.DialServer = a.client.NodeID, a.client.DialServerAPI
	}
	if !a.config.UI {
		return httpapi.New(api)
	}
	return web.WithPages(httpapi.New(api))
}

// withHeaders starts each answer with the operator's headers. A request that another agent has passed on gets that agent's.
func withHeaders(headers map[string]string, next http.Handler) http.Handler {
	if len(headers) == 0 {
		return next
	}
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.Context().Value(fromAgent{}) == nil {
			for name, value := range headers {
				w.Header().Set(name, value)
			}
		}
		next.ServeHTTP(w, r)
	})
}

// fromAgent marks the context of a connection that came through the RPC port.
type fromAgent struct{}

// serveHTTP serves the API until stop is called, and calls fail if it cannot.
func (a *Agent) serveHTTP(fail func(error)) (stop func()) {
	requests, endRequests := context.WithCancel(context.Background())
	server := &http.Server{
		Handler:     loadshed.Pace(withHeaders(a.config.ResponseHeaders, a.handler())),
		ConnContext: loadshed.ConnContext,
		BaseContext: func(listener net.Listener) context.Context {
			if !slices.Contains(a.listeners, listener) {
				return context.WithValue(requests, fromAgent{}, true)
			}
			return requests
		},
		ReadHeaderTimeout: loadshed.HandshakeTimeout,
		IdleTimeout:       2 * time.Minute,
		ErrorLog:          a.log.Named("http").StandardLogger(&hclog.StandardLoggerOptions{ForceLevel: hclog.Warn}),
	}
	if a.config.TLS.HTTP { // net/http gives the handshake as long as the headers
		server.ReadHeaderTimeout = loadshed.Timeout(a.config.Limits.HTTPSHandshakeTimeout)
	}
	listeners := slices.Clone(a.listeners)
	if a.server != nil {
		listeners = append(listeners, a.server.APIListener())
	}
	for _, listener := range listeners {
		go func() {
			if err := server.Serve(listener); !errors.Is(err, http.ErrServerClosed) && !errors.Is(err, net.ErrClosed) {
				fail(fmt.Errorf("serve the HTTP API: %w", err))
			}
		}()
	}
	return func() {
		endRequests() // or blocking queries and followed logs would hold the agent up
		ctx, cancel := context.WithTimeout(context.Background(), drainLimit)
		defer cancel()
		if server.Shutdown(ctx) != nil {
			server.Close()
		}
	}
}
