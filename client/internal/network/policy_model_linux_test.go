package network

import (
	"encoding/json"
	"flag"
	"fmt"
	"maps"
	"math/rand/v2"
	"net/netip"
	"os"
	"slices"
	"testing"

	"github.com/shoenig/test/must"
	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/berth-scheduler/berth/internal/resource/directory"
	"github.com/berth-scheduler/berth/internal/resource/netpolicy"
	"github.com/berth-scheduler/berth/internal/testenv"
	structs "github.com/berth-scheduler/berth/nomad-structs"
)

var (
	policyRounds = flag.Int("policy-rounds", 8, "changes that TestKernelAgreesWithCheck makes")
	policySeed   = flag.Uint64("policy-seed", 1, "seed of those changes")
)

// model changes a lab's directory at random, and works out from netpolicy which calls must pass.
type model struct {
	*lab
	random  *rand.Rand
	parties []*party
	// gate is another node without a cluster network. Those behind it have only its addresses and mapped ports.
	gate   *party
	behind []*party
}

func pick[T any](m *model, choices ...T) T { return choices[m.random.IntN(len(choices))] }

func (m *model) somePorts() []uint16 {
	return pick(m, nil, nil, []uint16{80}, []uint16{81}, []uint16{80, 82})
}

func (m *model) someRules() (rules []structs.NetworkRule) {
	for range pick(m, 0, 0, 1, 2, 3) {
		rule := structs.NetworkRule{Ports: m.somePorts()}
		switch m.random.IntN(6) {
		case 0:
		case 1, 2:
			for range 2 {
				rule.CIDRs = append(rule.CIDRs, pick(m, parsePrefixes("0.0.0.0/0", "192.0.2.0/24", "203.0.113.0/24", "203.0.113.1/32",
					"10.0.0.0/8", "::/0", "2001:db8::/32", "2001:db8:9::2/128", "2001:db8::1/128")...))
			}
		default:
			rule.Namespace, rule.Job, rule.Group = pick(m, "", "a", "b", "*"), pick(m, "", "x", "y"), pick(m, "", "", "g")
		}
		rules = append(rules, rule)
	}
	return rules
}

// change is a random one. Each allocation that it touches is another at the same addresses, if it is not on this node.
func (m *model) change(all bool) directory.Change {
	change := directory.Change{Settings: &directory.Settings{Segmented: true}}
	for _, p := range slices.Concat(m.parties, m.behind) {
		if p.workload == nil || !all && m.random.IntN(5) > 0 {
			continue
		}
		p.workload = new(*p.workload)
		if p.attachment == nil {
			change.Removed.Workloads = append(change.Removed.Workloads, p.workload.AllocID)
			p.workload.AllocID = fmt.Sprint(p.name, m.random.Uint64())
		}
		p.workload.Identity = directory.Identity{Namespace: pick(m, "a", "b"), Job: pick(m, "x", "y", "z"), Group: pick(m, "g", "h")}
		p.workload.Declared = slices.Clone(m.somePorts())
		for _, mapping := range p.mapped {
			p.workload.Declared = append(p.workload.Declared, mapping.To)
		}
		change.Put.Workloads = append(change.Put.Workloads, p.workload)
	}
	for _, name := range []string{"p", "q", "r"} {
		key := directory.PolicyKey{Namespace: pick(m, "a", "b"), Name: name}
		switch m.random.IntN(4) {
		case 0:
			change.Removed.Policies = append(change.Removed.Policies, key)
		case 1, 2:
			change.Put.Policies = append(change.Put.Policies, &structs.NetworkPolicy{
				Namespace: key.Namespace, Name: name, Job: pick(m, "", "x", "y", "z"), Group: pick(m, "", "", "g"),
				Ingress: m.someRules(), Egress: m.someRules(),
			})
		}
	}
	return change
}

func (p *party) end(is4 bool) netpolicy.End {
	if p.workload != nil {
		return netpolicy.End{Identity: netpolicy.Identity(p.workload.Identity), Declared: p.workload.Declared}
	}
	return netpolicy.End{Addr: p.addresses[slices.IndexFunc(p.addresses, func(a netip.Addr) bool { return a.Is4() == is4 })]}
}

func (p *party) mode() string {
	if p.workload == nil || len(p.workload.Addresses) == 0 {
		return ""
	}
	return p.workload.Addresses[0].Mode
}

// reaches reports whether a call to an address gets through without any policy, and passes this node.
func (p *party) reaches(callee *party) bool {
	isHere := func(p *party) bool { return p.attachment != nil || p.namespace == "" }
	if callee.attachment != nil && callee.mode() == "bridge" && !isHere(p) && p.mode() != "bridge" {
		return false
	}
	return p != callee && (isHere(p) || isHere(callee)) && (p.attachment != nil || callee.workload != nil)
}

func (m *model) attempts() (all []*attempt) {
	policies := netpolicy.NewSet(maps.Values(m.all.Policies))
	add := func(caller, callee *party, to netip.AddrPort, port uint16, protocols ...int) {
		is4 := to.Addr().Is4()
		allows := func(p *party) bool { return policies.Check(p.end(is4), callee.end(is4), port).Allowed() }
		allowed := allows(caller)
		const own, unjudged, vouched = 0, 48, 255
		hops := own
		if caller == m.gate {
			hops = pick(m, own, unjudged, vouched)
		}
		if hops == unjudged && policies.Limits(netpolicy.Ingress, callee.end(is4).Identity) {
			// Any allocation may be behind it, and cidrs name none.
			anybody := netpolicy.End{Identity: netpolicy.Identity{Namespace: "other", Job: "other", Group: "other"}}
			allowed = policies.Passes(netpolicy.Ingress, callee.end(is4), anybody).Has(port)
		}
		if hops == vouched && policies.Limits(netpolicy.Ingress, callee.end(is4).Identity) {
			// This node cannot tell who is behind the gate. It must admit those who may call, and nobody if no allocation may.
			allowed = slices.ContainsFunc(m.behind, allows)
			mayEnter := func(p *party) bool {
				return p.workload != nil && policies.Passes(netpolicy.Ingress, callee.end(is4), p.end(is4)).Has(port)
			}
			if !allowed && slices.ContainsFunc(slices.Concat(m.parties, m.behind), mayEnter) {
				return
			}
		}
		for _, protocol := range protocols {
			a := caller.calls(to, protocol, allowed)
			a.hops = hops
			all = append(all, a)
		}
	}
	for _, caller := range m.parties {
		for _, callee := range slices.Concat(m.parties, m.behind) {
			for _, address := range callee.addresses {
				if !caller.reaches(callee) {
					continue
				}
				add(caller, callee, netip.AddrPortFrom(address, 0), 0, unix.IPPROTO_ICMP)
				for _, port := range labPorts {
					add(caller, callee, netip.AddrPortFrom(address, port), port, pick(m, unix.IPPROTO_TCP, unix.IPPROTO_UDP))
				}
			}
			for _, mapping := range callee.mapped {
				if caller != callee && (caller.namespace != outside || callee.attachment != nil) {
					add(caller, callee, mapping.Host, mapping.To, unix.IPPROTO_TCP, unix.IPPROTO_UDP)
				}
			}
		}
	}
	return all
}

func newModel(t *testing.T) *model {
	m := &model{lab: newLab(t), random: rand.New(rand.NewPCG(*policySeed, 0))}
	host := &party{name: "host", addresses: hostAddresses}
	m.listen(host, labPorts...)
	m.gate = m.outsider("gate", "203.0.113.9", "2001:db8:9::9")
	m.listen(m.gate, 20080, 83)
	for i, mapping := range [][2]uint16{{20080, 80}, {83, 83}} {
		p := &party{name: fmt.Sprint("behind", i)}
		for _, address := range m.gate.addresses {
			p.mapped = append(p.mapped, directory.Mapping{Host: netip.AddrPortFrom(address, mapping[0]), To: mapping[1]})
		}
		p.workload = &directory.Workload{NodeID: otherNode, NodeAddresses: m.gate.addresses, Mapped: p.mapped}
		m.behind = append(m.behind, p)
	}
	m.parties = []*party{
		m.allocate("bridge1", "bridge", 21001), m.allocate("bridge2", "bridge", 0), m.allocate("bridge3", "bridge", 21003),
		m.allocate("ptp", "cni/ptp", 21004), m.allocate("link1", "cni/link", 21005), m.allocate("link2", "cni/link", 0),
		m.allocate("macvlan1", "cni/lan", 0), m.allocate("macvlan2", "cni/lan", 0),
		m.remote("remote1", "10.96.2.2", "fd00:96:0:2::2"), m.remote("remote2", "10.96.2.3", "fd00:96:0:2::3"),
		m.outsider("outsider1", "203.0.113.1", "2001:db8:9::1"), m.outsider("outsider2", "203.0.113.2", "2001:db8:9::2"), host, m.gate,
	}
	return m
}

// TestKernelAgreesWithCheck calls every party from every other, after each of a series of random changes.
func TestKernelAgreesWithCheck(t *testing.T) {
	const variable = "BERTH_TEST_POLICY" // It carries the flags into the test's namespaces.
	if !testenv.Isolated() {
		t.Setenv(variable, fmt.Sprint(*policyRounds, *policySeed))
	}
	if !testenv.Isolate(t) {
		return
	}
	_, err := fmt.Sscan(os.Getenv(variable), policyRounds, policySeed)
	must.NoError(t, err)
	m := newModel(t)
	defer func() {
		if t.Failed() {
			state, _ := json.Marshal(m.all.Whole())
			t.Logf("the directory: %s", state)
		}
	}()
	counts := map[bool]int{}
	for round := range *policyRounds {
		// Where br_netfilter is loaded, it shows bridged packets to the host's table too.
		m.sh(fmt.Sprintf("sysctl -qew net.bridge.bridge-nf-call-iptables=%d net.bridge.bridge-nf-call-ip6tables=%[1]d", round/4%2))
		if round%4 == 0 {
			must.NoError(t, netlink.ConntrackTableFlush(netlink.ConntrackTable))
		}
		m.apply(m.change(round == 0))
		attempts := m.attempts()
		m.try(attempts)
		for _, a := range attempts {
			counts[a.allowed]++
		}
	}
	t.Logf("%d calls passed and %d were dropped", counts[true], counts[false])
	must.Positive(t, min(counts[true], counts[false]))

	m.apply(directory.Change{Complete: true, Settings: &directory.Settings{}})
	must.StrNotContains(t, m.sh("nft list ruleset"), "policy_")
	must.StrNotContains(t, m.sh("nft list tables"), "bridge")
	must.Eq(t, "", m.sh("nsenter --net="+m.parties[3].namespace+" nft list tables | grep -w inet || true"))
}
