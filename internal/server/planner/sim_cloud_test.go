package planner

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"time"

	"go4.org/netipx"

	"github.com/berth-scheduler/berth/internal/cloud"
)

const (
	// The controller counts on lists lagging, and on calls taking effect, within refreshPeriod.
	refreshPeriod = time.Minute
	latestEffect  = 25 * time.Second
)

var (
	// The root volume takes one slot, which leaves simulatedSlots.
	instanceLimits = cloud.Limits{Interfaces: 3, Branches: 3, Slots: simulatedSlots + 1, SlotsShared: true}
	// Each zone has one subnet, of the same name.
	subnets = map[string]netip.Prefix{"east": netip.MustParsePrefix("10.2.0.0/29"), "west": netip.MustParsePrefix("10.3.0.0/29")}

	errNoAnswer = errors.New("the connection was lost")
)

func cloudFault(fault cloud.Fault) error {
	return &cloud.Error{Fault: fault, Message: fmt.Sprint("the cloud refused with fault ", fault)}
}

// fakeCloud keeps the rules of ec2fake, without its protocol, goroutines or clock.
type fakeCloud struct {
	*simulation
	nics         []*nic
	links        int
	created      map[string]cloud.Interface // by token
	associations map[string]string          // by token
}

// nic is an interface as it is, with how lists have shown it.
type nic struct {
	nicState
	born      time.Time
	permitted bool
	past      []nicState // oldest first
}

type nicState struct {
	cloud.Interface
	since   time.Time
	deleted bool
	trunk   string
	branch  cloud.Branch
}

func (c *fakeCloud) add(subnet string, address netip.Addr, owner cloud.Owner) *nic {
	n := &nic{born: time.Now(), nicState: nicState{deleted: true}}
	c.nics, c.lastChange = append(c.nics, n), time.Now()
	n.change(func() {
		id := fmt.Sprint("eni-", len(c.nics))
		n.deleted = false
		n.Interface = cloud.Interface{ID: id, MAC: "mac-" + id, Subnet: subnet, Owner: owner}
		if address.IsValid() {
			n.Addresses = []netip.Prefix{netip.PrefixFrom(address, 32)}
		}
	})
	return n
}

func (n *nic) change(edit func()) {
	n.past = append(n.past, n.nicState)
	edit()
	n.since, n.Idle = time.Now(), n.Attachment.ID == "" && n.trunk == ""
}

func (n *nic) free() {
	n.change(func() { n.Attachment, n.trunk, n.branch = cloud.Attachment{}, "", cloud.Branch{} })
}
func (n *nic) destroy() { n.free(); n.change(func() { n.deleted = true }) }

func (c *fakeCloud) where(matches func(*nic) bool) (found []*nic) {
	for _, n := range c.nics {
		if !n.deleted && matches(n) {
			found = append(found, n)
		}
	}
	return found
}

func (c *fakeCloud) first(matches func(*nic) bool) *nic {
	for _, n := range c.nics {
		if !n.deleted && matches(n) {
			return n
		}
	}
	return nil
}

// known denies an interface that is too new.
func (c *fakeCloud) known(id string) *nic {
	return c.first(func(n *nic) bool { return n.ID == id && time.Since(n.born) >= c.weather.lag })
}

func (c *fakeCloud) listed() (shown []nicState) {
	then := time.Now().Add(-c.weather.lag)
	for _, n := range c.nics {
		version := n.nicState
		for i := len(n.past) - 1; version.since.After(then); i-- {
			version = n.past[i]
		}
		if !version.deleted {
			shown = append(shown, version)
		}
	}
	return shown
}

func (c *fakeCloud) attachedTo(m *machine) []*nic {
	instance := m.instance()
	return c.where(func(n *nic) bool { return n.Attachment.Instance == instance })
}

func (c *fakeCloud) slotsUsed(m *machine) int64 {
	return int64(len(c.attachedTo(m)) + len(c.storage.attachedTo(m))) // the root volume stands for the primary interface
}

func (c *fakeCloud) holder(address netip.Addr) *nic {
	return c.first(func(n *nic) bool { return len(n.Addresses) > 0 && n.Addresses[0].Addr() == address })
}

// launch gives an instance its primary interface. Those and trunks have no address here, since the subnets are tiny.
func (c *fakeCloud) launch(m *machine) {
	n := c.add(m.zone, netip.Addr{}, cloud.Owner{})
	n.change(func() {
		n.Attachment = cloud.Attachment{ID: "primary-" + m.name, Instance: m.instance(), Settled: true, DeletedWithInstance: true}
	})
}

func (c *fakeCloud) terminate(m *machine) {
	for _, n := range c.attachedTo(m) {
		for _, branch := range c.where(func(b *nic) bool { return b.trunk == n.ID }) {
			branch.free()
		}
		if n.Attachment.DeletedWithInstance {
			n.destroy()
		} else {
			n.free()
		}
	}
}

func (c *fakeCloud) machineOf(instance string) *machine {
	return c.machines[slices.IndexFunc(c.machines, func(m *machine) bool { return m.instance() == instance })]
}

func (c *fakeCloud) attach(n *nic, m *machine, index int) error {
	others := c.attachedTo(m)
	switch {
	case n == nil:
		return cloudFault(cloud.NotFound)
	case m.dead:
		return cloudFault(cloud.Other)
	case n.Subnet != m.zone:
		c.t.Fatalf("%s is attached in the wrong zone", n.ID)
	case n.IsTrunk && !n.permitted:
		return cloudFault(cloud.Forbidden)
	case int64(len(others)) >= instanceLimits.Interfaces || c.slotsUsed(m) >= instanceLimits.Slots:
		return cloudFault(cloud.InstanceFull)
	case slices.ContainsFunc(others, func(other *nic) bool { return other.Attachment.DeviceIndex == index }):
		return cloudFault(cloud.PlaceTaken)
	case !n.Idle:
		return cloudFault(cloud.InUse)
	}
	c.links++
	attachment := cloud.Attachment{ID: fmt.Sprint("attachment-", c.links), Instance: m.instance(), DeviceIndex: index}
	c.lastChange = time.Now()
	n.change(func() { n.Attachment = attachment })
	c.within(10*time.Second, func() {
		if n.Attachment.ID == attachment.ID {
			n.change(func() { n.Attachment.Settled = true })
		}
	})
	return nil
}

func (c *fakeCloud) associate(n, trunk *nic, vlan int) (string, error) {
	if n == nil || trunk == nil {
		return "", cloudFault(cloud.NotFound)
	}
	switch others := c.where(func(other *nic) bool { return other.trunk == trunk.ID }); {
	case trunk.Attachment.Instance == "" || !n.permitted:
		return "", cloudFault(cloud.Forbidden)
	case !n.Idle:
		return "", cloudFault(cloud.InUse)
	case slices.ContainsFunc(others, func(other *nic) bool { return other.branch.VLAN == vlan }):
		return "", cloudFault(cloud.PlaceTaken)
	case int64(len(others)) >= instanceLimits.Branches:
		return "", cloudFault(cloud.InstanceFull)
	}
	c.links++
	n.change(func() {
		n.trunk, n.branch = trunk.ID, cloud.Branch{Association: fmt.Sprint("association-", c.links), Interface: n.ID, VLAN: vlan}
	})
	return n.branch.Association, nil
}

// provider is one leader's way to the cloud.
type provider struct {
	*fakeCloud
	caller string
}

// callCloud may throttle a call, lose it or its answer, or carry it out twice or after its caller has given up.
func callCloud[T any](ctx context.Context, p provider, name string, effect func() (T, error)) (T, error) {
	return request(ctx, p.clock, p.caller+name, func(answer reply[T]) {
		var nothing T
		fail := func(err error) {
			p.note(p.caller, name, "fails:", err)
			p.within(5*time.Second, func() { answer(nothing, err) })
		}
		carryOut := func() (T, error) {
			value, err := effect()
			if p.trace != nil {
				p.note(p.caller, name, "=", value, err)
			}
			return value, err
		}
		switch faulty := p.strikes(p.weather.badCalls); {
		case p.now.Before(p.throttledUntil) || faulty && p.chance(20):
			fail(cloudFault(cloud.Throttled))
		case faulty && p.chance(70):
			fail(errNoAnswer)
			if p.chance(80) {
				p.within(latestEffect, func() { _, _ = carryOut(); p.checkMachines() })
			}
		case faulty:
			_, _ = carryOut() // and the SDK tries again
			fallthrough
		default:
			value, err := carryOut()
			p.within(p.weather.callTime, func() { answer(value, err) })
		}
	})
}

// order is callCloud for a change without a result.
func (p provider) order(ctx context.Context, name string, effect func() error) error {
	_, err := callCloud(ctx, p, name, func() (struct{}, error) {
		defer p.checkMachines()
		return struct{}{}, effect()
	})
	return err
}

// edit orders a change to the interface that find returns, if there is one.
func (p provider) edit(ctx context.Context, name string, find func() *nic, change func(*nic) error) error {
	return p.order(ctx, name, func() error {
		if n := find(); n != nil {
			return change(n)
		}
		return cloudFault(cloud.NotFound)
	})
}

func (p provider) byID(id string) func() *nic { return func() *nic { return p.known(id) } }

func (p provider) byLink(id string) func() *nic {
	return func() *nic {
		return p.first(func(n *nic) bool { return n.Attachment.ID == id || n.branch.Association == id })
	}
}

func (p provider) Instances(ctx context.Context, ids []string) ([]cloud.Instance, error) {
	return callCloud(ctx, p, "instances", func() (found []cloud.Instance, _ error) {
		for _, id := range ids {
			m := p.machineOf(id)
			found = append(found, cloud.Instance{ID: id, Ending: m.dead, Terminated: m.dead, Volumes: append(p.storage.attachedTo(m), "root")})
		}
		return found, nil
	})
}

func (p provider) Limits(ctx context.Context, _ string) (cloud.Limits, error) {
	return callCloud(ctx, p, "limits", func() (cloud.Limits, error) { return instanceLimits, nil })
}

func (p provider) Subnets(ctx context.Context, vpc string) ([]cloud.Subnet, error) {
	return callCloud(ctx, p, "subnets", func() (found []cloud.Subnet, _ error) {
		for _, zone := range []string{"east", "west"} {
			first := subnets[zone].Addr()
			found = append(found, cloud.Subnet{
				ID: zone, VPC: vpc, Zone: zone, CIDR: subnets[zone], Gateway: first.Next(), Ready: true,
				Reserved: []netip.Addr{first, first.Next(), netipx.PrefixLastIP(subnets[zone])},
			})
		}
		return found, nil
	})
}

func (p provider) Interfaces(ctx context.Context, f cloud.Filter) ([]cloud.Interface, error) {
	fits := func(wanted, is string) bool { return wanted == "" || wanted == is }
	return callCloud(ctx, p, "interfaces "+f.ID+f.VPC+f.Instance+f.Cluster+f.Alloc, func() (found []cloud.Interface, _ error) {
		for _, n := range p.listed() {
			if fits(f.ID, n.ID) && fits(f.Instance, n.Attachment.Instance) && fits(f.Cluster, n.Owner.Cluster) && fits(f.Alloc, n.Owner.Alloc) {
				found = append(found, n.Interface)
			}
		}
		return found, nil
	})
}

func (p provider) Branches(ctx context.Context, trunk string) ([]cloud.Branch, error) {
	return callCloud(ctx, p, "branches "+trunk, func() (found []cloud.Branch, _ error) {
		for _, n := range p.listed() {
			if n.trunk == trunk {
				found = append(found, n.branch)
			}
		}
		return found, nil
	})
}

func (p provider) Create(ctx context.Context, r cloud.Request) (cloud.Interface, error) {
	return callCloud(ctx, p, "create "+r.Token, func() (cloud.Interface, error) {
		if earlier, repeated := p.created[r.Token]; repeated {
			return earlier, nil
		}
		if r.Address.IsValid() && p.holder(r.Address) != nil {
			return cloud.Interface{}, cloudFault(cloud.AddressTaken)
		}
		n := p.add(r.Subnet, r.Address, r.Owner)
		n.IsTrunk = r.IsTrunk
		p.created[r.Token] = n.Interface
		return n.Interface, nil
	})
}

func (p provider) Delete(ctx context.Context, id string) error {
	return p.edit(ctx, "delete "+id, p.byID(id), func(n *nic) error {
		if n.Owner.Cluster != clusterID {
			p.t.Fatalf("%s is deleted, though it is not Berth's", id)
		}
		if !n.Idle {
			return cloudFault(cloud.InUse)
		}
		n.destroy()
		return nil
	})
}

func (p provider) Attach(ctx context.Context, id, instance string, index int) error {
	return p.order(ctx, fmt.Sprint("attach ", id, " to ", instance, " at ", index), func() error { return p.attach(p.known(id), p.machineOf(instance), index) })
}

func (p provider) Detach(ctx context.Context, attachment string) error {
	return p.edit(ctx, "detach "+attachment, p.byLink(attachment), func(n *nic) error {
		if n.Owner.Cluster != clusterID {
			p.t.Fatalf("%s is detached, though it is not Berth's", n.ID)
		}
		n.change(func() { n.Attachment.Settled = false })
		p.within(10*time.Second, func() {
			if n.Attachment.ID == attachment {
				n.free()
			}
		})
		return nil
	})
}

func (p provider) DeleteWithInstance(ctx context.Context, _, attachment string) error {
	return p.edit(ctx, "bind "+attachment, p.byLink(attachment), func(n *nic) error {
		n.change(func() { n.Attachment.DeletedWithInstance = true })
		return nil
	})
}

func (p provider) PermitTrunking(ctx context.Context, created cloud.Interface) error {
	find := func() *nic {
		n := p.byID(created.ID)()
		if n == nil { // the leader is waiting out the token of a trunk that was swept
			p.lastChange = time.Now()
		}
		return n
	}
	return p.edit(ctx, "permit "+created.ID, find, func(n *nic) error {
		n.permitted = true
		return nil
	})
}

func (p provider) Associate(ctx context.Context, id, trunk string, vlan int, token string) (string, error) {
	return callCloud(ctx, p, "associate "+id+" "+token, func() (association string, err error) {
		association = p.associations[token]
		if association == "" {
			association, err = p.associate(p.known(id), p.known(trunk), vlan)
			p.associations[token] = association
		}
		return association, err
	})
}

func (p provider) Disassociate(ctx context.Context, association string) error {
	return p.edit(ctx, "disassociate "+association, p.byLink(association), func(n *nic) error {
		n.free()
		return nil
	})
}

func (provider) VolumeZones(context.Context, string) ([]string, error) { return nil, nil }
