// Package reach keeps the connections that an agent makes for a job to what the job's own network reaches.
package reach

import (
	"cmp"
	"context"
	"fmt"
	"net"
	"net/netip"
	"os"
	"slices"
	"sync/atomic"
	"syscall"

	"github.com/berth-scheduler/berth/client/internal/network/resolver"
	"github.com/berth-scheduler/berth/internal/base/sandbox"
	"github.com/berth-scheduler/berth/internal/spec/driver/drivers"
	structs "github.com/berth-scheduler/berth/nomad-structs"
)

// CheckMark is the bit of a socket's mark by which the node's own checks pass every network policy.
const CheckMark = 0x2000

// Network is an allocation's. The zero value is the host's.
type Network struct {
	// Namespace is the path of its network namespace, if it has one.
	Namespace string
	// ResolvConf is the path of its name servers' settings, if they are not the host's.
	ResolvConf string
	// Contained is set if it has no Namespace because all of its tasks are containers on
	// Docker's networks. Those reach what the host does, except for its loopback.
	Contained bool
}

// Of returns the network of an allocation of a group.
func Of(group *structs.TaskGroup, namespace, resolvConf string) Network {
	onHost := func(task *structs.Task) bool {
		return !drivers.Lookup(task.Driver).Containers || task.Config["network_mode"] == "host"
	}
	return Network{Namespace: namespace, ResolvConf: resolvConf, Contained: namespace == "" && !slices.ContainsFunc(group.Tasks, onHost)}
}

// metadata has the clouds' metadata services that are not link-local: those of AWS, Google Cloud and Alibaba Cloud.
var metadata = []netip.Prefix{
	netip.MustParsePrefix("fd00:ec2::/32"), netip.MustParsePrefix("fd20:ce::254/128"), netip.MustParsePrefix("100.100.100.200/32"),
}

// Admit refuses the addresses at which a connection would be taken for the node's own.
func (n Network) Admit(to netip.Addr) error {
	to = to.Unmap().WithZone("")
	switch {
	case to.IsLinkLocalUnicast() || slices.ContainsFunc(metadata, func(p netip.Prefix) bool { return p.Contains(to) }):
		return fmt.Errorf("%v is link-local or a cloud's metadata service, where the agent does not connect for a job: "+
			"name another address", to)
	case n.Contained && (to.IsLoopback() || to.IsUnspecified()):
		return fmt.Errorf(`%v is the node's loopback, which the job's containers do not reach: `+
			`name an address that they do, or set network_mode = "host"`, to)
	}
	return nil
}

// Dialer is for a process that is in the network already. It admits each address that a name resolves to.
func (n Network) Dialer() *net.Dialer {
	// The C library may ask a daemon of the host's.
	return &net.Dialer{Resolver: &net.Resolver{PreferGo: true}, Control: func(_, address string, _ syscall.RawConn) error {
		to, err := netip.ParseAddrPort(address)
		return cmp.Or(err, n.Admit(to.Addr()))
	}}
}

// Dial opens a TCP connection from within the network, for a process that is on the host's.
// The addresses in own are the allocation's, and are dialled from the host as any caller would, but past any policy.
func (n Network) Dial(ctx context.Context, host string, port uint16, own []netip.AddrPort) (conn net.Conn, err error) {
	addresses, err := n.resolver().LookupNetIP(ctx, "ip", host)
	for _, address := range addresses {
		to := netip.AddrPortFrom(address.Unmap(), port)
		if slices.Contains(own, to) {
			conn, err = (&net.Dialer{Control: markAsCheck}).DialContext(ctx, "tcp", to.String())
		} else {
			err = n.Admit(address)
			if err != nil {
				continue
			}
			conn, err = DialFrom(ctx, n.Namespace, "tcp", to)
		}
		if err == nil {
			break
		}
	}
	return conn, err
}

// resolver asks the allocation's name servers in turn, from within its network.
func (n Network) resolver() *net.Resolver {
	if n.Namespace == "" && n.ResolvConf == "" {
		return net.DefaultResolver
	}
	var asked atomic.Uint32
	return &net.Resolver{PreferGo: true, Dial: func(ctx context.Context, protocol, hosts string) (net.Conn, error) {
		text, _ := os.ReadFile(n.ResolvConf) // Without one, the allocation has the host's servers.
		server, err := netip.ParseAddrPort(hosts)
		if servers := resolver.Parse(text).Servers; len(servers) > 0 {
			server = netip.AddrPortFrom(servers[int(asked.Add(1)/2)%len(servers)], resolver.Port)
		} else if err != nil {
			return nil, err
		}
		return DialFrom(ctx, n.Namespace, protocol, server)
	}}
}

// DialFrom connects from within the network namespace at a path, or from the caller's if that is empty.
func DialFrom(ctx context.Context, namespace, protocol string, to netip.AddrPort) (conn net.Conn, err error) {
	err = sandbox.InNetwork(namespace, func() (err error) {
		// With one literal address, the socket is made on the calling thread.
		conn, err = new(net.Dialer).DialContext(ctx, protocol, to.String())
		return err
	})
	return conn, err
}
