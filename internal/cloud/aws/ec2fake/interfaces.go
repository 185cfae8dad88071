package ec2fake

import (
	"cmp"
	"fmt"
	"maps"
	"net/netip"
	"net/url"
	"slices"
	"strings"
	"time"

	"go4.org/netipx"
)

// UnknownGroup is the one security group that does not exist.
const UnknownGroup = "sg-0000dead"

// Interface is a network interface.
type Interface struct {
	ID, MAC, Subnet string
	Address         netip.Addr
	Groups          []string
	Tags            map[string]string
	IsTrunk         bool
	Deleted         bool
	// Hidden keeps it out of lists, as another account's is in a shared subnet.
	Hidden bool

	// Instance is set from the order to attach until it is detached.
	Instance            string
	DeviceIndex         int
	DeleteOnTermination bool
	// Trunk is set while it is associated.
	Trunk string
	VLAN  int

	link      string // the ID of its attachment or association
	moving    string // attaching, detaching or empty
	permitted bool
}

func (i Interface) freed() Interface {
	i.Instance = ""
	i.DeviceIndex = 0
	i.DeleteOnTermination = false
	i.Trunk = ""
	i.VLAN = 0
	i.link = ""
	i.moving = ""
	return i
}

// record is an interface's history, oldest first.
type record struct {
	versions []Interface
	times    []time.Time
}

func (r *record) now() Interface { return r.versions[len(r.versions)-1] }

// asOf returns a deleted interface for a time before it was made.
func (r *record) asOf(then time.Time) Interface {
	for i, at := range slices.Backward(r.times) {
		if !at.After(then) {
			return r.versions[i]
		}
	}
	return Interface{Deleted: true}
}

func (e *EC2) put(i Interface) {
	r := cmp.Or(e.interfaces[i.ID], new(record))
	r.versions, r.times = append(r.versions, i), append(r.times, time.Now())
	e.interfaces[i.ID] = r
}

// where returns the interfaces that exist and match, oldest first.
func (e *EC2) where(matches func(Interface) bool) (found []Interface) {
	for _, r := range e.interfaces {
		if i := r.now(); !i.Deleted && matches(i) {
			found = append(found, i)
		}
	}
	slices.SortFunc(found, func(a, b Interface) int { return strings.Compare(a.ID, b.ID) })
	return found
}

// get denies an interface that is deleted, or is too new.
func (e *EC2) get(id string) (Interface, *Failure) {
	r := e.interfaces[id]
	if r == nil || r.now().Deleted || time.Since(r.times[0]) < e.options.Lag {
		return Interface{}, fail("InvalidNetworkInterfaceID.NotFound", "The networkInterface ID '%s' does not exist", id)
	}
	return r.now(), nil
}

// History returns every interface that there ever was, as it is now, oldest first.
func (e *EC2) History() (all []Interface) {
	e.mu.Lock()
	defer e.mu.Unlock()
	e.settle()
	for _, id := range slices.Sorted(maps.Keys(e.interfaces)) {
		all = append(all, e.interfaces[id].now())
	}
	return all
}

// AddInterface makes an interface that has long been there, whatever the limits.
// It fills in the ID, the MAC and, if there is none, the address.
func (e *EC2) AddInterface(i Interface) Interface {
	e.mu.Lock()
	defer e.mu.Unlock()
	i = e.named(i)
	if !i.Address.IsValid() {
		i.Address = e.freeAddress(e.subnets[i.Subnet])
	}
	if i.Instance+i.Trunk != "" {
		i.link = e.newID("link")
	}
	e.interfaces[i.ID] = &record{[]Interface{i}, []time.Time{{}}}
	return i
}

// RemoveInterface deletes an interface behind its owner's back.
func (e *EC2) RemoveInterface(id string) {
	e.mu.Lock()
	defer e.mu.Unlock()
	i := e.interfaces[id].now().freed()
	i.Deleted = true
	e.put(i)
}

func (e *EC2) named(i Interface) Interface {
	i.ID = e.newID("eni")
	i.MAC = fmt.Sprintf("0a:00:00:%02x:%02x:%02x", byte(e.serial>>16), byte(e.serial>>8), byte(e.serial))
	return i
}

func isReserved(subnet Subnet, address netip.Addr) bool {
	return address.Less(subnet.CIDR.Addr().Next().Next().Next().Next()) || address == netipx.PrefixLastIP(subnet.CIDR)
}

func (e *EC2) isTaken(subnet Subnet, address netip.Addr) bool {
	return len(e.where(func(i Interface) bool { return i.Subnet == subnet.ID && i.Address == address })) > 0
}

// freeAddress returns the highest, or none.
func (e *EC2) freeAddress(subnet Subnet) netip.Addr {
	for address := netipx.PrefixLastIP(subnet.CIDR).Prev(); !isReserved(subnet, address); address = address.Prev() {
		if !e.isTaken(subnet, address) {
			return address
		}
	}
	return netip.Addr{}
}

// receipt is what a request with a client token was, and was answered.
type receipt struct {
	params string
	answer answer
}

// ExpireTokens forgets every client token so far.
func (e *EC2) ExpireTokens() {
	e.mu.Lock()
	defer e.mu.Unlock()
	clear(e.tokens)
}

// once repeats the answer for a token that has had one.
func (e *EC2) once(params url.Values, out *answer, run func() *Failure) *Failure {
	key := params.Get("Action") + params.Get("ClientToken")
	switch earlier, repeated := e.tokens[key]; {
	case len(params.Get("ClientToken")) > 64:
		return fail("InvalidParameterValue", "The client token is longer than 64 characters.")
	case repeated && earlier.params != params.Encode():
		return fail("IdempotentParameterMismatch", "The client token has been used with other arguments.")
	case repeated:
		*out = earlier.answer
		return nil
	}
	failure := run()
	if failure == nil {
		e.tokens[key] = receipt{params.Encode(), *out}
	}
	return failure
}

func (e *EC2) create(params url.Values, out *answer) *Failure {
	return e.once(params, out, func() *Failure {
		subnet, known := e.subnets[params.Get("SubnetId")]
		isTrunk := params.Get("InterfaceType") == "trunk"
		i := Interface{Subnet: subnet.ID, Groups: values(params, "SecurityGroupId"), IsTrunk: isTrunk, Tags: map[string]string{}}
		for n := 1; params.Has(fmt.Sprintf("TagSpecification.1.Tag.%d.Key", n)); n++ {
			tag := fmt.Sprintf("TagSpecification.1.Tag.%d.", n)
			i.Tags[params.Get(tag+"Key")] = params.Get(tag + "Value")
		}
		i.Address, _ = netip.ParseAddr(params.Get("PrivateIpAddress"))
		if known && !params.Has("PrivateIpAddress") {
			i.Address = e.freeAddress(subnet)
			if !i.Address.IsValid() {
				return fail("InsufficientFreeAddressesInSubnet", "The subnet does not have enough free addresses.")
			}
		}
		switch {
		case !known:
			return fail("InvalidSubnetID.NotFound", "The subnet ID '%s' does not exist", params.Get("SubnetId"))
		case i.IsTrunk && e.options.NoTrunks:
			return fail("InvalidParameterValue", "Invalid value 'trunk' for InterfaceType")
		case slices.Contains(i.Groups, UnknownGroup):
			return fail("InvalidGroup.NotFound", "The security group '%s' does not exist", UnknownGroup)
		case !subnet.CIDR.Contains(i.Address):
			return fail("InvalidParameterValue", "Address does not fall within the subnet's address range")
		case isReserved(subnet, i.Address):
			return fail("InvalidParameterValue", "Address is in subnet's reserved address range")
		case e.isTaken(subnet, i.Address):
			return fail("InvalidIPAddress.InUse", "The specified address is already in use.")
		}
		i = e.named(i)
		e.put(i)
		out.Interface = new(e.show(i))
		return nil
	})
}

func (e *EC2) delete(params url.Values, _ *answer) *Failure {
	i, failure := e.get(params.Get("NetworkInterfaceId"))
	if failure != nil {
		return failure
	}
	if i.link != "" {
		return fail("InvalidParameterValue", "Network interface '%s' is currently in use.", i.ID)
	}
	i.Deleted = true
	e.put(i)
	return nil
}

type interfaceXML struct {
	ID         string         `xml:"networkInterfaceId"`
	Owner      string         `xml:"ownerId"`
	MAC        string         `xml:"macAddress"`
	Subnet     string         `xml:"subnetId"`
	VPC        string         `xml:"vpcId"`
	Type       string         `xml:"interfaceType"`
	Status     string         `xml:"status"`
	Address    string         `xml:"privateIpAddress"`
	Tags       []tagXML       `xml:"tagSet>item"`
	Attachment *attachmentXML `xml:"attachment"`
}

type tagXML struct {
	Key   string `xml:"key"`
	Value string `xml:"value"`
}

type attachmentXML struct {
	ID                  string `xml:"attachmentId"`
	Instance            string `xml:"instanceId"`
	DeviceIndex         int    `xml:"deviceIndex"`
	Status              string `xml:"status"`
	DeleteOnTermination bool   `xml:"deleteOnTermination"`
}

func (e *EC2) show(i Interface) interfaceXML {
	shown := interfaceXML{
		ID: i.ID, Owner: "123456789012", MAC: i.MAC, Subnet: i.Subnet, VPC: e.subnets[i.Subnet].VPC,
		Type: "interface", Status: "available", Address: i.Address.String(),
	}
	if i.IsTrunk {
		shown.Type = "trunk"
	}
	if i.link != "" {
		shown.Status = "in-use"
	}
	if i.Instance != "" {
		shown.Attachment = &attachmentXML{i.link, i.Instance, i.DeviceIndex, cmp.Or(i.moving, "attached"), i.DeleteOnTermination}
	}
	for key, value := range i.Tags {
		shown.Tags = append(shown.Tags, tagXML{key, value})
	}
	return shown
}

// visible returns the interfaces as lists show them.
func (e *EC2) visible() map[string]Interface {
	seen, then := map[string]Interface{}, time.Now().Add(-e.options.Lag)
	for id, r := range e.interfaces {
		if i := r.asOf(then); !i.Deleted && !i.Hidden {
			seen[id] = i
		}
	}
	return seen
}

func (e *EC2) describeInterfaces(params url.Values, out *answer) *Failure {
	page, failure := listing[Interface]{
		items: e.visible(), largest: 1000, tags: func(i Interface) map[string]string { return i.Tags },
		filters: map[string]func(Interface) string{
			"network-interface-id":   func(i Interface) string { return i.ID },
			"vpc-id":                 func(i Interface) string { return e.subnets[i.Subnet].VPC },
			"attachment.instance-id": func(i Interface) string { return i.Instance },
		},
	}.page(e, params, out)
	for _, i := range page {
		out.Interfaces = append(out.Interfaces, e.show(i))
	}
	return failure
}
