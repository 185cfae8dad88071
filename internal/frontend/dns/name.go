package dns

import (
	"encoding/hex"
	"net/netip"
	"slices"
	"strings"

	"github.com/miekg/dns"

	structs "github.com/berth-scheduler/berth/nomad-structs"
)

var zones = []string{"berth", "consul"}

// name is what a name in one of the zones stands for. With neither a service
// nor an address, it only lies above others.
type name struct {
	zone string // with its final dot

	// namespace is empty if the name has none.
	service, tag, namespace, datacenter string
	// virtual is set if it asks for the service's virtual addresses.
	virtual bool
	address netip.Addr
}

// parseName returns a zero zone for a name outside the zones, and false for one that cannot exist.
func parseName(text string) (n name, possible bool) {
	labels := dns.SplitDomainName(strings.ToLower(text))
	pop := func() (last string) {
		if len(labels) > 0 {
			last = labels[len(labels)-1]
			labels = labels[:len(labels)-1]
		}
		return last
	}
	zone := pop()
	if !slices.Contains(zones, zone) {
		return n, false
	}
	n.zone = zone + "."
	kind := pop()
	for ; kind == "ns" || kind == "dc"; kind = pop() {
		if kind == "ns" {
			n.namespace = pop()
		} else {
			n.datacenter = pop()
		}
	}
	// Virtual addresses know neither tags nor datacenters, but "virtual" may be the name of a datacenter.
	if kind == "virtual" && len(labels) <= 1 {
		n.service, n.virtual = pop(), true
		return n, n.datacenter == ""
	}
	if kind != "service" && kind != "addr" && n.datacenter == "" {
		n.datacenter = kind
		kind = pop()
	}
	switch last := pop(); {
	case last == "":
		return n, kind == "" || kind == "service" || kind == "addr"
	case kind == "addr":
		raw, err := hex.DecodeString(last)
		n.address, _ = netip.AddrFromSlice(raw)
		return n, err == nil && n.address.IsValid() && len(labels) == 0
	case kind != "service":
		return n, false
	case !strings.HasPrefix(last, "_"):
		n.service, n.tag = last, strings.Join(labels, ".")
		return n, true
	default: // RFC 2782, with a tag in place of the protocol
		service, underscored := strings.CutPrefix(pop(), "_")
		n.service = service
		if last != "_tcp" && last != "_udp" {
			n.tag = last[1:]
		}
		return n, (underscored || service == "") && len(labels) == 0
	}
}

// addressName is the name that an SRV record gives to an address.
func addressName(address netip.Addr, zone string) string {
	return hex.EncodeToString(address.AsSlice()) + ".addr." + zone
}

// selects reports whether an instance belongs in an answer. One that only warns does.
func (n name) selects(s *structs.ServiceRegistration) bool {
	return s.Status != structs.ServiceCritical && (n.datacenter == "" || strings.EqualFold(s.Datacenter, n.datacenter)) &&
		(n.tag == "" || containsFold(s.Tags, n.tag))
}

func containsFold(list []string, wanted string) bool {
	return slices.ContainsFunc(list, func(item string) bool { return strings.EqualFold(item, wanted) })
}
