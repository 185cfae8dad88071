package config

import (
	"cmp"
	"fmt"
	"net/netip"
	"slices"
	"time"

	"github.com/berth-scheduler/berth/internal/frontend/dns"
	"github.com/berth-scheduler/berth/internal/spec/document"
	"github.com/berth-scheduler/berth/internal/spec/document/rule"
)

const (
	defaultDNSPort = 8600 // Consul's
	defaultDNSTTL  = time.Second
	maxDNSTTL      = time.Hour
)

// DNS is the dns block.
type DNS struct {
	Enabled bool
	dns.Settings

	address string
	port    int
	ttl     *time.Duration
}

// rule turns the listener on, unless the block says otherwise.
func (n *DNS) rule() rule.Rule {
	settings := rule.Block(rule.Keys{
		"enabled":         rule.Bool(&n.Enabled),
		"address":         rule.Text(&n.address),
		"port":            port(&n.port),
		"ttl":             rule.Set(&n.ttl, parseDNSTTL),
		"namespaces":      appendEach(&n.Namespaces, parseName),
		"recursors":       appendEach(&n.Recursors, parseRecursor),
		"allow_recursion": appendEach(&n.AllowRecursion, parsePrefix),
	})
	return func(d *rule.Decoder, key string, v document.Value) {
		if _, decided := d.Origins["dns.enabled"]; !decided {
			n.Enabled = true
		}
		settings(d, key, v)
	}
}

func appendEach[T any](list *[]T, parse func(string) (T, error)) rule.Rule {
	return rule.Each(rule.Parsed(parse, func(item T) { *list = append(*list, item) }))
}

func parseDNSTTL(text string) (*time.Duration, error) {
	d, err := time.ParseDuration(text)
	if err != nil || d < 0 || d > maxDNSTTL || d%time.Second != 0 {
		return nil, fmt.Errorf(`%q is not a duration in whole seconds of at most 1h, such as "5s"`, text)
	}
	return &d, nil
}

func parseRecursor(written string) (netip.AddrPort, error) {
	const dnsPort = 53
	return parseAdvertised(written, dnsPort)
}

func parsePrefix(written string) (netip.Prefix, error) {
	if _, err := parseSubnet(written); err != nil {
		return netip.Prefix{}, err
	}
	return netip.ParsePrefix(written)
}

// resolveDNS does not follow bind_addr: DNS has no tokens, so opening it is a decision of its own.
func (c *Config) resolveDNS(d *rule.Decoder) {
	n, at := &c.DNS, cmp.Or(d.Origins["dns.address"], d.Origins["dns"])
	if !n.Enabled {
		return
	}
	n.TTL = *cmp.Or(n.ttl, new(defaultDNSTTL))
	if len(n.AllowRecursion) == 0 {
		n.AllowRecursion = dns.PrivateNetworks()
	}
	hosts, err := expand(cmp.Or(n.address, "127.0.0.1"))
	if err != nil {
		d.Failf(at, "dns.address: %v", err)
	}
	for _, host := range hosts {
		address, err := parseIP(host)
		if err != nil {
			d.Failf(at, "dns.address: %v; a port goes in dns.port", err)
			return
		}
		listener := netip.AddrPortFrom(address, uint16(cmp.Or(n.port, defaultDNSPort)))
		n.Addresses = append(n.Addresses, listener)
		if slices.Contains(n.Recursors, Local(listener)) {
			d.Failf(d.Origins["dns.recursors"], "dns.recursors: %s is this listener itself: name another resolver", Local(listener))
		}
	}
	if c.ACL.Enabled && len(n.Namespaces) == 0 {
		d.Warnf("dns", at, "DNS takes no token, so whoever reaches it can find the services of every namespace: "+
			"list those that it may show in dns.namespaces")
	}
}
