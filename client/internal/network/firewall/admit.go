package firewall

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"reflect"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/hashicorp/go-hclog"
)

const (
	// adminChain is the operator's, and sees the bridge's forwarded traffic first.
	adminChain = "BERTH-ADMIN"
	// pluginChain is the firewall plugin's. The bridge shares it, so that what the
	// plugin admits for another network has passed adminChain too.
	pluginChain = "CNI-FORWARD"
	// portmapChain is the portmap plugin's.
	portmapChain = "CNI-HOSTPORT-DNAT"

	// The bridge's name completes these. A chain's name holds 28 characters, and a device's 15.
	allowChain  = "BERTH-ALLOW-"
	inviteChain = "BERTH-INVITE-"
	// Earlier releases did the table's work in these.
	oldGuardChain = "BERTH-GUARD-"
	oldPortsChain = "BERTH-PORTS-"
	oldLocalChain = "BERTH-LOCAL-"
	oldOutChain   = "BERTH-OUT-"

	// invitedMark is the bit of a packet's mark with which the operator's rules open the bridge.
	invitedMark = 0x1000

	// retryPause follows a failure of iptables or firewalld.
	retryPause = 10 * time.Second
)

// obstacle is a chain of another table that drops traffic which Berth needs.
type obstacle struct {
	// family is as nft prints it.
	family, table, chain string
}

func (o obstacle) isFirewalld() bool { return o.table == "firewalld" }

// iptables returns the family whose iptables program owns the chain, if one does.
func (o obstacle) iptables() (family, bool) {
	v, ok := map[string]family{"ip": ipv4, "ip6": ipv6}[o.family]
	return v, ok && o.table == "filter" && (o.chain == "FORWARD" || o.chain == "INPUT")
}

// hostFirewalls gets Berth's forwarded traffic through iptables, where Docker and ufw set a policy,
// and through firewalld. A packet must pass every table, so no rule in Berth's own can do that.
type hostFirewalls struct {
	exclusive func(context.Context, func() error) error
	log       hclog.Logger

	// followed is the shape of the last attempt.
	followed                        atomic.Pointer[shape]
	iptablesFailed, firewalldFailed atomic.Bool

	mu         sync.Mutex
	lastTry    time.Time
	logged     string
	hadPortmap map[family]bool
	// unmapped are the ports whose rules were removed since the last check.
	unmapped []hostPort
}

// opens reports whether an obstacle to forwarded traffic is one that Berth removes by itself.
func (h *hostFirewalls) opens(o obstacle) bool {
	if v, ok := o.iptables(); ok {
		return onPath(v.iptables()) && !h.iptablesFailed.Load()
	}
	return o.isFirewalld() && onPath("firewall-cmd") && !h.firewalldFailed.Load()
}

func (h *hostFirewalls) follows(s shape) bool { return reflect.DeepEqual(h.followed.Load(), &s) }

// follow admits what a shape needs, unless that has been tried.
func (h *hostFirewalls) follow(ctx context.Context, s shape) {
	if h.follows(s) {
		return
	}
	h.mu.Lock()
	defer h.mu.Unlock()
	if !h.follows(s) {
		h.admit(context.WithoutCancel(ctx), s)
	}
}

// check admits it again if that may be needed. changed says that nftables rules have changed.
func (h *hostFirewalls) check(ctx context.Context, s shape, changed bool) (repaired bool, unmapped []hostPort) {
	h.mu.Lock()
	defer h.mu.Unlock()
	retryDue := h.logged != "" && time.Since(h.lastTry) > retryPause
	if changed || retryDue || !h.follows(s) || usesLegacyIptables() {
		repaired = h.admit(ctx, s)
	}
	unmapped, h.unmapped = h.unmapped, nil
	return repaired, unmapped
}

// admit reports whether rules were missing from iptables. A failure stops no allocation: where it matters, Problem tells.
func (h *hostFirewalls) admit(ctx context.Context, s shape) (changed bool) {
	var errIptables error
	for _, v := range families {
		if len(v.filter(slices.Concat(s.bridgeSubnets(), s.subnets))) == 0 || !onPath(v.iptables()) {
			continue
		}
		wrote, err := h.admitInIptables(ctx, v, s)
		flushed, errNAT := h.checkNAT(ctx, v, s.device)
		changed = changed || wrote || flushed
		errIptables = errors.Join(errIptables, err, errNAT)
	}
	errFirewalld := admitInFirewalld(ctx, s)
	h.iptablesFailed.Store(errIptables != nil)
	h.firewalldFailed.Store(errFirewalld != nil)
	h.followed.Store(&s)
	h.lastTry = time.Now()

	failure := ""
	if err := errors.Join(errIptables, errFirewalld); err != nil && ctx.Err() == nil {
		failure = err.Error()
	}
	if failure != "" && failure != h.logged {
		h.log.Warn("cannot admit allocations' traffic in the host's firewall; will try again", "error", failure)
	}
	h.logged = failure
	return changed
}

// bridgeSubnets is empty until the bridge is used.
func (s shape) bridgeSubnets() []netip.Prefix {
	if !s.bridged {
		return nil
	}
	return s.bridge.Subnets
}

func (h *hostFirewalls) admitInIptables(ctx context.Context, v family, s shape) (changed bool, err error) {
	chains := s.filterChains(v)
	changed, err = h.amend(ctx, v.iptables(), func(filter ipTable) []string {
		return slices.Concat(filter.remove(oldGuardChain+s.device), filter.ensure(chains))
	})
	// A program that brings its own iptables, as Docker's snap does, may set its policy in the other kind.
	// The operator's chain stays with the host's own.
	unrelated := func(c ipChain) bool { return c.name != pluginChain && c.name != allowChain+s.device }
	allowing := slices.DeleteFunc(slices.Clone(chains), unrelated)
	for _, variant := range v.variants() {
		wrote, errVariant := h.amend(ctx, variant, func(filter ipTable) []string {
			if len(filter["FORWARD"]) == 0 {
				return nil
			}
			return filter.ensure(allowing)
		})
		changed = changed || wrote
		err = errors.Join(err, errVariant)
	}
	return changed, err
}

// amend runs the commands that are due in a filter table, and reports whether there were any.
func (h *hostFirewalls) amend(ctx context.Context, program iptables, due func(filter ipTable) []string) (bool, error) {
	filter, err := program.list(ctx, "filter")
	if err != nil || len(due(filter)) == 0 {
		return false, err
	}
	return true, h.exclusive(ctx, func() error {
		filter, err := program.list(ctx, "filter")
		if err != nil {
			return err
		}
		return program.commit(ctx, "filter", due(filter))
	})
}

func (s shape) filterChains(v family) []ipChain {
	var allow, invite []string
	for _, subnet := range v.filter(s.bridgeSubnets()) {
		allow = append(allow,
			fmt.Sprintf("-s %s -i %s -j ACCEPT", subnet, s.device),
			fmt.Sprintf("-o %s -m conntrack --ctstate RELATED,ESTABLISHED,DNAT -j ACCEPT", s.device))
		for _, cluster := range v.filter(s.bridge.Cluster) {
			for _, tunnel := range s.bridge.Tunnels {
				allow = append(allow, fmt.Sprintf("-s %s -i %s -o %s -j ACCEPT", cluster, tunnel, s.device))
			}
			if len(s.bridge.Tunnels) == 0 {
				allow = append(allow, fmt.Sprintf("-s %s -o %s -j ACCEPT", cluster, s.device))
			}
		}
		// What adminChain accepts does not come back, and so keeps the mark.
		unasked := fmt.Sprintf("! -i %[1]s -o %[1]s -m conntrack ! --ctstate RELATED,ESTABLISHED,DNAT", s.device)
		invite = []string{
			fmt.Sprintf("%s -j MARK --set-xmark %#x/%#[2]x", unasked, invitedMark),
			fmt.Sprintf("%s -j %s", unasked, adminChain),
			fmt.Sprintf("%s -j MARK --set-xmark 0x0/%#x", unasked, invitedMark),
		}
	}
	for _, subnet := range v.filter(s.subnets) {
		allow = append(allow,
			fmt.Sprintf("-d %s -m conntrack --ctstate DNAT -j ACCEPT", subnet),
			fmt.Sprintf("-s %s -m conntrack --ctstate DNAT --ctdir REPLY -j ACCEPT", subnet))
	}
	return []ipChain{
		// The plugin knows its jumps by these comments, and would add them again under others.
		{name: pluginChain, jump: `-I FORWARD -m comment --comment "CNI firewall plugin rules"`, shared: true},
		{name: adminChain, jump: "-I " + pluginChain + ` -m comment --comment "CNI firewall plugin admin overrides"`, shared: true},
		{name: inviteChain + s.device, jump: "-I " + pluginChain, rules: invite},
		{name: allowChain + s.device, jump: "-A " + pluginChain, rules: allow},
	}
}

// checkNAT removes the chains of earlier releases, which an upgrade or a restore of saved rules leaves.
// The connections that they translated go on, since the kernel keeps that with each connection.
// It reports whether the way to the portmap plugin's chain has gone since the last call.
func (h *hostFirewalls) checkNAT(ctx context.Context, v family, device string) (flushed bool, err error) {
	nat, err := v.iptables().list(ctx, "nat")
	if err != nil {
		h.log.Trace("iptables has no NAT, and so no old rules", "error", err)
		return false, nil
	}
	hasPortmap := slices.ContainsFunc(nat["PREROUTING"], jumpsTo(portmapChain))
	flushed = h.hadPortmap[v] && !hasPortmap
	h.hadPortmap[v] = hasPortmap
	for _, rule := range nat[oldPortsChain+device] {
		h.unmapped = append(h.unmapped, v.portOfRule(rule))
	}
	return flushed, v.iptables().commit(ctx, "nat", nat.remove(oldPortsChain+device, oldLocalChain+device, oldOutChain+device))
}

func (v family) portOfRule(rule string) hostPort {
	option := func(name string) string {
		_, rest, _ := strings.Cut(" "+rule, " "+name+" ")
		value, _, _ := strings.Cut(rest, " ")
		return value
	}
	protocol, address := uint8(syscall.IPPROTO_TCP), v.unspecified()
	if option("-p") == "udp" {
		protocol = syscall.IPPROTO_UDP
	}
	if host, err := netip.ParsePrefix(option("-d")); err == nil {
		address = host.Addr()
	}
	port, _ := strconv.ParseUint(option("--dport"), 10, 16) // No flow has port 0.
	return hostPort{protocol, netip.AddrPortFrom(address, uint16(port))}
}

// hasZone reports whether a device is in a zone of firewalld's, from which admitInFirewalld does not move it.
func hasZone(device string) bool {
	_, err := run(context.Background(), "", "firewall-cmd", "--get-zone-of-interface="+device)
	return err == nil
}

// admitInFirewalld puts the bridge and the tunnels into the zone trusted, until firewalld's next reload.
// firewalld refuses that for a device to which the operator has given a zone.
func admitInFirewalld(ctx context.Context, s shape) error {
	if !s.bridged || !onPath("firewall-cmd") || !firewalldBlocks(s) {
		return nil
	}
	args := []string{"--zone=trusted", "--add-interface=" + s.device}
	for _, tunnel := range s.bridge.Tunnels {
		args = append(args, "--add-interface="+tunnel)
	}
	if _, err := run(ctx, "", "firewall-cmd", args...); err != nil {
		return err
	}
	if firewalldBlocks(s) {
		return errors.New("firewalld drops the bridge's traffic although it was added to the zone trusted")
	}
	return nil
}
