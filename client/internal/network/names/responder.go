package names

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os"

	"github.com/hashicorp/go-hclog"

	"github.com/berth-scheduler/berth/client/internal/network/resolver"
	"github.com/berth-scheduler/berth/client/internal/resident"
	"github.com/berth-scheduler/berth/internal/base/sandbox"
	"github.com/berth-scheduler/berth/internal/frontend/dns"
)

var program = resident.Program{Name: "berth-dns", Serve: respond}

func init() { program.ServeIfAsked() }

// responder is the resident process.
type responder struct {
	catalog catalog
	log     hclog.Logger

	sites map[string]Site
	stops map[string]context.CancelFunc
}

// respond attends to one agent after another, and returns when one leaves it without a site.
func respond(_ string, listener *net.UnixListener) error {
	r := &responder{sites: map[string]Site{}, stops: map[string]context.CancelFunc{}, log: hclog.New(&hclog.LoggerOptions{Level: hclog.Warn})}
	for {
		agent, err := listener.AcceptUnix()
		if err != nil {
			return err
		}
		r.obey(agent)
		if len(r.sites) == 0 {
			return nil
		}
	}
}

func (r *responder) obey(agent *net.UnixConn) {
	defer agent.Close()
	// An agent that has left by now may still have sent orders.
	_ = json.NewEncoder(agent).Encode(r.sites)
	for {
		o, sockets, err := receive(agent)
		if err != nil {
			closeAll(sockets)
			return
		}
		if stop := r.stops[o.ID]; stop != nil {
			stop()
			delete(r.sites, o.ID)
			delete(r.stops, o.ID)
		}
		if o.Site != nil {
			err = r.add(o, sockets)
		}
		closeAll(sockets)
		if err != nil { // the agent finds the site missing when it connects again
			r.log.Error("cannot answer for an allocation", "id", o.ID, "error", err)
			return
		}
	}
}

func (r *responder) add(o *order, sockets []*os.File) error {
	if len(sockets) != socketsOfSite {
		return fmt.Errorf("%d of its sockets have arrived: raise the limit on open files", len(sockets))
	}
	packets, err := net.FilePacketConn(sockets[0])
	if err != nil {
		return err
	}
	streams, err := net.FileListener(sockets[1])
	if err != nil {
		return errors.Join(err, packets.Close())
	}
	r.catalog.mu.Lock()
	r.catalog.tail.Path = o.Directory
	r.catalog.mu.Unlock()
	server := dns.ForAllocation(o.Site.allocation(), packets, streams, r.catalog.lookup, r.log)
	ctx, stop := context.WithCancel(context.Background())
	r.sites[o.ID], r.stops[o.ID] = *o.Site, stop
	go func() {
		if err := server.Serve(ctx); err != nil {
			r.log.Error("cannot go on answering", "id", o.ID, "error", err)
			os.Exit(1) // the agent starts another, with new sockets
		}
	}()
	return nil
}

// allocation asks the host's resolvers from the host, which may have them on its loopback, and others as a task would.
func (s *Site) allocation() dns.Allocation {
	if len(s.Servers) == 0 {
		return dns.Allocation{Namespace: s.Namespace, Callers: s.Callers, Resolvers: resolver.HostServers, Dial: new(net.Dialer).DialContext}
	}
	servers := resolver.Config{Servers: s.Servers}.Endpoints()
	return dns.Allocation{
		Namespace: s.Namespace, Resolvers: func() []netip.AddrPort { return servers },
		Dial: func(ctx context.Context, network, address string) (conn net.Conn, err error) {
			err = sandbox.InNetwork(s.Network, func() (err error) {
				conn, err = new(net.Dialer).DialContext(ctx, network, address) // a literal address is dialled on the calling thread
				return err
			})
			return conn, err
		},
	}
}
