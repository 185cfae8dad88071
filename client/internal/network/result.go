package network

import (
	"encoding/json"
	"errors"
	"fmt"
	"net/netip"
	"slices"

	"github.com/containernetworking/cni/pkg/types"
	current "github.com/containernetworking/cni/pkg/types/100"
	"github.com/containernetworking/cni/pkg/types/create"
	"go4.org/netipx"

	structs "github.com/berth-scheduler/berth/nomad-structs"
)

// parseResult reads a CNI result of any version.
func parseResult(raw json.RawMessage) (*current.Result, error) {
	// The library's conversion from older versions panics on these.
	var lists struct{ Interfaces, IPs []*struct{} }
	_ = json.Unmarshal(raw, &lists) // The library reports any other fault.
	if slices.Contains(lists.Interfaces, nil) || slices.Contains(lists.IPs, nil) {
		return nil, errors.New("the CNI result has a null interface or address")
	}
	result, err := create.CreateFromBytes(raw)
	if err != nil {
		return nil, fmt.Errorf("read the CNI result: %w", err)
	}
	current, err := current.NewResultFromResult(result)
	if err != nil {
		return nil, fmt.Errorf("read the CNI result: %w", err)
	}
	return current, nil
}

// status picks the allocation's interface out of a result. It may have no address.
func (n *Network) status(raw json.RawMessage) (structs.AllocNetwork, error) {
	result, err := parseResult(raw)
	if err != nil {
		return structs.AllocNetwork{}, err
	}
	name, addresses := pickInterface(result, n.Interface)
	return structs.AllocNetwork{Mode: n.Mode, InterfaceName: name, Addresses: addresses, DNS: n.dns(result.DNS)}, nil
}

// pickInterface prefers the interface that was asked for, then the first by name
// in the namespace that has an address. Addresses that the result ties to none
// there, as old versions cannot, go to the interface that was asked for.
func pickInterface(result *current.Result, asked string) (string, []netip.Prefix) {
	inside := map[string][]netip.Prefix{}
	var elsewhere []netip.Prefix
	first := ""
	for _, ip := range result.IPs {
		address, ok := netipx.FromStdIPNet(&ip.Address)
		if !ok || address.Addr().IsLoopback() {
			continue
		}
		if i := ip.Interface; i == nil || *i < 0 || *i >= len(result.Interfaces) || result.Interfaces[*i].Sandbox == "" {
			elsewhere = append(elsewhere, address)
			continue
		}
		name := result.Interfaces[*ip.Interface].Name
		inside[name] = append(inside[name], address)
		if first == "" || name < first {
			first = name
		}
	}
	switch {
	case inside[asked] != nil:
		return asked, inside[asked]
	case first != "":
		return first, inside[first]
	}
	return asked, elsewhere
}

func (n *Network) dns(given types.DNS) *structs.DNSConfig {
	if n.DNS != nil && len(n.DNS.Servers)+len(n.DNS.Searches)+len(n.DNS.Options) > 0 {
		dns := *n.DNS
		if len(dns.Servers) == 0 {
			dns.Servers = given.Nameservers
		}
		return &dns
	}
	if given.IsEmpty() {
		return nil
	}
	dns := &structs.DNSConfig{Servers: given.Nameservers, Searches: given.Search, Options: given.Options}
	if len(dns.Searches) == 0 && given.Domain != "" {
		dns.Searches = []string{given.Domain}
	}
	return dns
}
