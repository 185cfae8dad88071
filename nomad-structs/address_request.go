package structs

import (
	"fmt"
	"net/netip"
	"strconv"
	"strings"
)

//msgp:ignore AddressRequest

// Berth's additions to the network block travel as CNI arguments, which Nomad's tools pass on unchanged.
const (
	ArgAddress        = "berth.address"
	ArgSticky         = "berth.sticky"
	ArgSubnets        = "berth.eni.subnets"
	ArgSecurityGroups = "berth.eni.security_groups"
)

// AddressRequest is what a network block says about its addresses.
type AddressRequest struct {
	Mode   string
	Fixed  netip.Addr
	Sticky bool
	// Supplied is the CNI argument IP, in which the job gives the plugin an address itself.
	Supplied string
	// MAC is the CNI argument of that name, which outranks the file's.
	MAC string
	// Subnets, if there are any, names the only subnets or pools that may serve the network.
	Subnets []string
	// SecurityGroups, if there are any, take the place of the node's on an ENI.
	SecurityGroups []string
}

// AddressRequest reads a valid network block.
func (n *NetworkResource) AddressRequest() AddressRequest {
	request := AddressRequest{Mode: n.Mode}
	if n.CNI != nil {
		for key, value := range n.CNI.Args {
			_ = request.set(key, value) // validation has reported any error
		}
	}
	return request
}

// Keeps reports whether a replica's address outlasts its allocations.
func (r AddressRequest) Keeps() bool { return r.Sticky || r.Fixed.IsValid() }

// set parses one CNI argument. It ignores those that say nothing about addresses.
func (r *AddressRequest) set(key, value string) (err error) {
	switch key {
	case ArgAddress:
		r.Fixed, err = netip.ParseAddr(value)
		if err != nil {
			return fmt.Errorf("the address %q is not an IP address", value)
		}
	case ArgSticky:
		r.Sticky, err = strconv.ParseBool(value)
		if err != nil {
			return fmt.Errorf("sticky must be true or false, not %q", value)
		}
	case ArgSubnets:
		r.Subnets = splitList(value)
	case ArgSecurityGroups:
		r.SecurityGroups = splitList(value)
	case "IP":
		r.Supplied = value
	case "MAC":
		r.MAC = value
	}
	return nil
}

func splitList(list string) []string { return strings.Fields(strings.ReplaceAll(list, ",", " ")) }
