package agent

import (
	"context"
	"fmt"

	"github.com/berth-scheduler/berth/internal/frontend/dns"
	structs "github.com/berth-scheduler/berth/nomad-structs"
)

// listenDNS precedes the server and the client, as the HTTP listener does, and looks for them only when asked.
func (a *Agent) listenDNS() (err error) {
	if !a.config.DNS.Enabled {
		return nil
	}
	lookup := dns.Cached(func(ctx context.Context, namespace, name string) (structs.KnownService, error) {
		return a.client.LookupService(ctx, namespace, name)
	})
	if a.config.Server.Enabled {
		lookup = func(ctx context.Context, namespace, name string) (structs.KnownService, error) {
			return a.server.Nodes.LookupService(ctx, namespace, name)
		}
	}
	a.dns, err = dns.Listen(a.config.DNS.Settings, lookup, a.log.Named("dns"))
	if err != nil {
		return fmt.Errorf("cannot serve DNS: %w: stop whatever uses the address, or change dns.address or dns.port", err)
	}
	return nil
}

// serveDNS calls fail if it cannot serve until ctx ends.
func (a *Agent) serveDNS(ctx context.Context, fail func(error)) {
	if a.dns == nil {
		return
	}
	if err := a.dns.Serve(ctx); err != nil {
		fail(err)
	}
}
