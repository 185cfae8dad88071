package balancer

import (
	"net/netip"
	"testing"

	"github.com/hashicorp/go-hclog"
	"github.com/shoenig/test/must"

	"github.com/berth-scheduler/berth/internal/resource/directory"
)

func TestTargets(t *testing.T) {
	at := func(text string) []netip.AddrPort { return []netip.AddrPort{netip.MustParseAddrPort(text)} }
	subnet := func(text string) []netip.Prefix { return []netip.Prefix{netip.MustParsePrefix(text)} }
	b := New(nil, hclog.NewNullLogger())
	b.nodeID, b.layout = "here", Layout{Subnets: subnet("10.96.1.0/24"), Cluster: subnet("10.96.0.0/16")}
	b.host.Addresses = b.layout.Subnets
	eni := newView(Member{AllocID: "eni", Addresses: subnet("172.31.0.5/24")})
	macvlan := newView(Member{AllocID: "macvlan", Addresses: subnet("192.0.2.50/24"), Apart: true})
	b.views["macvlan"] = macvlan

	const none = "invalid AddrPort"
	mapped, mappedHere := at("192.0.2.2:25000"), at("192.0.2.1:25000")
	for name, c := range map[string]struct {
		instance directory.Instance
		// encrypted is what the host uses if it differs once the cluster network is encrypted.
		host, encrypted, eni, macvlan string
	}{
		"cluster network": {
			instance: directory.Instance{Own: at("10.96.2.2:80"), Mapped: mapped},
			host:     "10.96.2.2:80", eni: "192.0.2.2:25000", macvlan: "192.0.2.2:25000",
		},
		"another node's own bridge": {
			instance: directory.Instance{Own: at("172.26.64.2:80"), OwnIsLocal: true, Mapped: mapped},
			host:     "192.0.2.2:25000", eni: "192.0.2.2:25000", macvlan: "192.0.2.2:25000",
		},
		"the same without a mapped port": {
			instance: directory.Instance{Own: at("172.26.64.2:80"), OwnIsLocal: true, Address: "172.26.64.2", Port: 80},
			host:     none, eni: none, macvlan: none,
		},
		"this node's bridge": {
			instance: directory.Instance{NodeID: "here", Own: at("10.96.1.2:80"), Mapped: mappedHere},
			host:     "10.96.1.2:80", eni: "192.0.2.1:25000", macvlan: none,
		},
		"this node's macvlan": {
			instance: directory.Instance{NodeID: "here", AllocID: "macvlan", Own: at("192.0.2.50:80")},
			host:     none, eni: "192.0.2.50:80", macvlan: "192.0.2.50:80",
		},
		"a network that advertises its mapped port": {
			instance: directory.Instance{Own: at("172.31.0.9:80"), Mapped: mapped, Address: "192.0.2.2", Port: 25000},
			host:     "192.0.2.2:25000", eni: "172.31.0.9:80", macvlan: "192.0.2.2:25000",
		},
		"connect": {
			instance: directory.Instance{Own: at("10.96.2.2:80"), Mapped: mapped, Connect: true},
			host:     none, encrypted: "10.96.2.2:80", eni: none, macvlan: none,
		},
		"an address of the job's": {
			instance: directory.Instance{Address: "198.51.100.7", Port: 80},
			host:     "198.51.100.7:80", eni: "198.51.100.7:80", macvlan: "198.51.100.7:80",
		},
		"a port on this node's loopback": {
			instance: directory.Instance{NodeID: "here", Mapped: at("127.0.0.1:25000")}, host: "127.0.0.1:25000", eni: none, macvlan: none,
		},
		"a port on another's loopback": {instance: directory.Instance{Mapped: at("127.0.0.1:25000")}, host: none, eni: none, macvlan: none},
		"loopback named by the job": {
			instance: directory.Instance{NodeID: "here", Address: "127.0.0.1", Port: 4646}, host: none, eni: none, macvlan: none,
		},
		"link-local":  {instance: directory.Instance{Address: "169.254.1.1", Port: 80}, host: none, eni: none, macvlan: none},
		"a host name": {instance: directory.Instance{Address: "db.example", Port: 80}, host: none, eni: none, macvlan: none},
		"no port":     {instance: directory.Instance{Own: at("10.96.2.2:0")}, host: none, eni: none, macvlan: none},
		"only IPv6":   {instance: directory.Instance{Own: at("[fd00::2]:80")}, host: none, eni: none, macvlan: none},
	} {
		t.Run(name, func(t *testing.T) {
			if c.instance.AllocID == "" {
				c.instance.AllocID = "other"
			}
			from := func(v *view) string {
				return b.target(v, front{at: netip.MustParseAddrPort("198.18.0.1:0")}, &c.instance).String()
			}
			b.all.Settings.Encrypted = false
			must.Eq(t, []string{c.host, c.eni, c.macvlan}, []string{from(b.host), from(eni), from(macvlan)})
			b.all.Settings.Encrypted = true
			if c.encrypted == "" {
				c.encrypted = c.host
			}
			must.Eq(t, []string{c.encrypted, c.eni, c.macvlan}, []string{from(b.host), from(eni), from(macvlan)})
		})
	}
}
