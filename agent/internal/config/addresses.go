package config

import (
	"cmp"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"strconv"
	"strings"

	"github.com/hashicorp/go-sockaddr"
	"github.com/hashicorp/go-sockaddr/template"

	"github.com/berth-scheduler/berth/internal/spec/document/rule"
)

const (
	defaultRPCPort  = 4647
	nomadGossipPort = 4648
)

// listenKeys are the address keys as written.
type listenKeys struct {
	bind, http, rpc             string
	advertiseHTTP, advertiseRPC string
	httpPort, rpcPort           int
}

func (c *Config) resolveAddresses(d *rule.Decoder) {
	for _, address := range c.bindAddresses(d, "addresses.http", c.listen.http) {
		c.HTTP = append(c.HTTP, netip.AddrPortFrom(address, uint16(c.listen.httpPort)))
	}
	if len(c.HTTP) == 0 {
		return
	}
	if len(c.HTTP) == 1 {
		// Requests reach a node through its server, so this address is only checked.
		c.advertised(d, "advertise.http", c.listen.advertiseHTTP, c.HTTP[0])
	}
	if !c.Server.Enabled || len(d.Problems) > 0 {
		return
	}
	addresses := c.bindAddresses(d, "addresses.rpc", c.listen.rpc)
	if len(addresses) > 1 {
		d.Failf(cmp.Or(d.Origins["addresses.rpc"], d.Origins["bind_addr"]),
			"RPC listens on one address, but there are %d: set addresses.rpc to one of %v", len(addresses), addresses)
	}
	if len(addresses) == 1 {
		c.RPC = netip.AddrPortFrom(addresses[0], uint16(c.listen.rpcPort))
		c.AdvertiseRPC = c.advertised(d, "advertise.rpc", c.listen.advertiseRPC, c.RPC)
	}
}

// bindAddresses resolves one of the addresses keys, or else bind_addr.
func (c *Config) bindAddresses(d *rule.Decoder, key, written string) []netip.Addr {
	if written == "" {
		key = "bind_addr"
		written = c.listen.bind
	}
	hosts, err := expand(written)
	if err != nil {
		d.Failf(d.Origins[key], "%s: %v", key, err)
		return nil
	}
	var addresses []netip.Addr
	for _, host := range hosts {
		address, err := parseIP(host)
		if err != nil {
			d.Failf(d.Origins[key], "%s: %v; a port goes in the ports block", key, err)
			return nil
		}
		if missing := c.missingProtection(); !address.IsLoopback() && !c.insecure && len(missing) > 0 {
			d.Failf(d.Origins[key], "%s is %s, which other hosts can reach, so it needs TLS and ACLs: "+
				"turn on %s as docs/security.md shows, "+
				"use 127.0.0.1, or add the line insecure = true (or the flag -insecure)", key, address, strings.Join(missing, ", "))
			return nil
		}
		addresses = append(addresses, address)
	}
	return addresses
}

// advertised returns the address at which others reach a listener.
func (c *Config) advertised(d *rule.Decoder, key, written string, bound netip.AddrPort) netip.AddrPort {
	if written == "" {
		return reachable(bound)
	}
	address, err := parseAdvertised(written, bound.Port())
	if err != nil {
		d.Failf(d.Origins[key], "%s: %v", key, err)
	} else if bound.Addr().IsLoopback() && !address.Addr().IsLoopback() {
		d.Failf(d.Origins[key], "%s is %s, but the agent listens only on %s; unlike Nomad, Berth does not listen everywhere "+
			`by default: add the line bind_addr = "0.0.0.0", or remove this one`, key, address, bound.Addr())
	}
	return address
}

// reachable replaces a wildcard with the host's private address, if it has one.
func reachable(bound netip.AddrPort) netip.AddrPort {
	if !bound.Addr().IsUnspecified() {
		return bound
	}
	if private, err := sockaddr.GetPrivateIP(); err == nil {
		if address, err := netip.ParseAddr(private); err == nil {
			return netip.AddrPortFrom(address, bound.Port())
		}
	}
	return Local(bound)
}

// Local returns the address at which this host dials one of its own listeners.
func Local(bound netip.AddrPort) netip.AddrPort {
	if bound.Addr().IsUnspecified() {
		return netip.AddrPortFrom(netip.AddrFrom4([4]byte{127, 0, 0, 1}), bound.Port())
	}
	return bound
}

func parseAdvertised(written string, defaultPort uint16) (netip.AddrPort, error) {
	host, port, err := splitOne(written, defaultPort)
	if err != nil {
		return netip.AddrPort{}, err
	}
	address, err := parseIP(host)
	if err == nil && address.IsUnspecified() {
		err = fmt.Errorf("nobody can dial %s: name one of this host's addresses", address)
	}
	return netip.AddrPortFrom(address, port), err
}

// parseServer returns a server's RPC address as host:port.
func parseServer(written string) (string, error) {
	if strings.Contains(written, "provider=") || strings.HasPrefix(written, "exec=") {
		return "", errors.New("cloud auto-join is not supported: list the servers' addresses")
	}
	host, port, err := splitOne(written, defaultRPCPort)
	if err != nil {
		return "", err
	}
	if port == nomadGossipPort {
		return "", fmt.Errorf("%q names Nomad's gossip port, which Berth does not have: write the RPC address, %q",
			written, net.JoinHostPort(host, strconv.Itoa(defaultRPCPort)))
	}
	return net.JoinHostPort(host, strconv.Itoa(int(port))), nil
}

// splitOne expands a HOST or HOST:PORT that must yield one address.
func splitOne(written string, defaultPort uint16) (string, uint16, error) {
	words, err := expand(written)
	if err != nil {
		return "", 0, err
	}
	if len(words) > 1 || strings.ContainsAny(words[0], ",/") {
		return "", 0, fmt.Errorf("%q is not one HOST or HOST:PORT", strings.Join(words, " "))
	}
	if address, err := parseIP(words[0]); err == nil {
		return address.String(), defaultPort, nil
	}
	if !strings.Contains(words[0], ":") {
		return words[0], defaultPort, nil
	}
	host, digits, err := net.SplitHostPort(words[0])
	port, errPort := strconv.ParseUint(digits, 10, 16)
	if err != nil || errPort != nil || host == "" || port == 0 {
		return "", 0, fmt.Errorf("%q is not HOST or HOST:PORT, with a port from 1 to 65535", words[0])
	}
	return host, uint16(port), nil
}

// expand evaluates a go-sockaddr template, and returns at least one word.
func expand(written string) ([]string, error) {
	result, err := template.Parse(written)
	if err != nil {
		return nil, fmt.Errorf("not a valid go-sockaddr template: %w", err)
	}
	words := strings.Fields(result)
	if len(words) == 0 {
		return nil, fmt.Errorf("%q gives no address on this host", written)
	}
	return words, nil
}

func parseIP(host string) (netip.Addr, error) {
	if host == "localhost" {
		host = "127.0.0.1"
	}
	if strings.HasPrefix(host, "[") && strings.HasSuffix(host, "]") {
		host = host[1 : len(host)-1]
	}
	address, err := netip.ParseAddr(host)
	if err != nil {
		return address, fmt.Errorf("%q is not an IP address", host)
	}
	return address.Unmap(), nil
}

func loopbackInterface() string {
	interfaces, _ := net.Interfaces() // The fingerprint reports a failure.
	for _, candidate := range interfaces {
		if candidate.Flags&net.FlagLoopback != 0 {
			return candidate.Name
		}
	}
	return ""
}
