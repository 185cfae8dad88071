package network

import (
	"encoding/json"
	"net/netip"
	"os"
	"path/filepath"
	"slices"

	"github.com/vishvananda/netlink"
	"go4.org/netipx"
	"golang.org/x/sys/unix"
)

// baseline is an interface as the set-up left it. A CNI result cannot serve: it lacks some routes, and lists
// others that were then moved. Like a journal, it is stored as JSON and need not outlast the host.
type baseline struct {
	// Index identifies the interface, which a task may rename.
	Index int
	// Master is the index of the host's interface on which it is stacked, if it is.
	Master int `json:",omitempty"`
	Routes []savedRoute
	// Uplinked is set once its bridge has been seen with a port that leads off the host.
	Uplinked bool `json:",omitempty"`
	// RebuildCause is set during a rebuild, so that the next agent repeats one that was cut short.
	RebuildCause string `json:",omitempty"`
	// DHCPDaemon is the one that renews its lease.
	DHCPDaemon string `json:",omitempty"`
	// LeftToTasks is set once the tasks have undone the repairs of the interface often enough.
	LeftToTasks bool `json:",omitempty"`
}

type savedRoute struct {
	To              netip.Prefix
	Gateway, Source netip.Addr
	Table, Priority int
	MTU, AdvMSS     int
	Scope           netlink.Scope
	Protocol        netlink.RouteProtocol
	OnLink          bool
}

func (a *Attachment) baselinePath(n *Network) string {
	return filepath.Join(a.dir(), n.Interface+".baseline")
}

func (a *Attachment) loadBaseline(n *Network) (saved baseline, found bool) {
	content, err := os.ReadFile(a.baselinePath(n))
	return saved, err == nil && json.Unmarshal(content, &saved) == nil
}

// Repairable reports whether the namespace and every baseline are still there.
// A watch can then take the attachment up in whatever state the host or the tasks have left it.
func (a *Attachment) Repairable() bool {
	return len(a.Networks) > 0 && a.check() == nil && isNamespace(a.NamespacePath) &&
		!slices.ContainsFunc(a.Networks, func(n Network) bool {
			_, found := a.loadBaseline(&n)
			return !found
		})
}

// baselineOf returns a network's saved baseline. If there is none, it takes and saves one.
func (a *Attachment) baselineOf(n *Network, device string) (baseline, error) {
	if saved, found := a.loadBaseline(n); found {
		return saved, nil
	}
	taken := baseline{DHCPDaemon: n.dhcpDaemon()}
	err := inNamespace(a.NamespacePath, func() error {
		link, err := netlink.LinkByName(device)
		if err != nil {
			return err
		}
		taken.Index = link.Attrs().Index
		if isStacked(link) {
			taken.Master = link.Attrs().ParentIndex
		}
		routes, err := listAllRoutes()
		for _, route := range routes {
			// The kernel makes the link-local route by itself, and routers withdraw theirs.
			if route.LinkIndex == taken.Index && route.Type == unix.RTN_UNICAST && route.Protocol != unix.RTPROT_RA &&
				(route.Family == netlink.FAMILY_V4 || !destinationOf(route).Addr().IsLinkLocalUnicast()) {
				taken.Routes = append(taken.Routes, saveRoute(route))
			}
		}
		return err
	})
	if err != nil {
		return taken, err
	}
	return taken, a.saveBaseline(n, taken)
}

func (a *Attachment) saveBaseline(n *Network, b baseline) error {
	content, err := json.Marshal(b)
	if err != nil {
		return err
	}
	return os.WriteFile(a.baselinePath(n), content, 0o600)
}

// listAllRoutes returns the routes of every table.
func listAllRoutes() ([]netlink.Route, error) {
	return dumpWhole(func() ([]netlink.Route, error) {
		return netlink.RouteListFiltered(netlink.FAMILY_ALL, &netlink.Route{}, netlink.RT_FILTER_TABLE)
	})
}

func destinationOf(route netlink.Route) netip.Prefix {
	if route.Dst == nil {
		return netip.Prefix{}
	}
	ones, bits := route.Dst.Mask.Size()
	address, _ := netip.AddrFromSlice(route.Dst.IP)
	if bits == 32 {
		address = address.Unmap()
	}
	return netip.PrefixFrom(address, ones)
}

func saveRoute(route netlink.Route) savedRoute {
	gateway, _ := netipx.FromStdIP(route.Gw)
	source, _ := netipx.FromStdIP(route.Src)
	return savedRoute{
		To: destinationOf(route), Gateway: gateway, Source: source, Table: route.Table, Priority: route.Priority,
		MTU: route.MTU, AdvMSS: route.AdvMSS, Scope: route.Scope, Protocol: route.Protocol,
		OnLink: route.Flags&unix.RTNH_F_ONLINK != 0,
	}
}

func (r savedRoute) on(index int) *netlink.Route {
	route := &netlink.Route{
		LinkIndex: index, Dst: netipx.PrefixIPNet(r.To), Gw: r.Gateway.AsSlice(), Src: r.Source.AsSlice(),
		Table: r.Table, Priority: r.Priority, MTU: r.MTU, AdvMSS: r.AdvMSS, Scope: r.Scope, Protocol: r.Protocol,
	}
	if r.OnLink {
		route.SetFlag(netlink.FLAG_ONLINK)
	}
	return route
}
