package network

import (
	"errors"
	"fmt"
	"math"
	"slices"
	"time"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	structs "github.com/berth-scheduler/berth/nomad-structs"
)

const (
	// An idle interface saves up burstTime of its rate, and a busy one queues queueTime of it.
	burstTime, queueTime = 10 * time.Millisecond, 40 * time.Millisecond
	// TCP needs room for a few packets, however low the rate.
	minBurstPackets, minQueuePackets = 2, 16
	// noLinkLocal is IN6_ADDR_GEN_MODE_NONE.
	noLinkLocal = 1
)

var (
	bucketHandle  = netlink.MakeHandle(1, 0)
	ingressHandle = netlink.MakeHandle(0xffff, 0)
)

// limitBandwidth shapes an interface inside its namespace, which works for every kind of link and ends with the namespace.
func limitBandwidth(namespace, name string, rates structs.Rates) error {
	if rates == (structs.Rates{}) {
		return nil
	}
	return inNamespace(namespace, func() error {
		link, err := netlink.LinkByName(name)
		if err == nil {
			_, err = shape(link, name, rates)
		}
		return err
	})
}

// shape adds what a link lacks of its limits, and reports whether that was anything. name is its original one.
func shape(link netlink.Link, name string, rates structs.Rates) (changed bool, err error) {
	var out, in bool
	if rates.Egress > 0 {
		out, err = ensureBucket(link, rates.Egress, link.Attrs().MTU)
	}
	if rates.Ingress > 0 && err == nil {
		in, err = shapeIngress(link, "ifb-"+name, rates.Ingress)
	}
	if err != nil {
		return false, fmt.Errorf("limit the bandwidth of %s: %w", name, err)
	}
	return out || in, nil
}

// shapeIngress passes what arrives through a device of its own, since Linux queues only what leaves.
func shapeIngress(link netlink.Link, queueName string, rate int64) (bool, error) {
	queue, raised, err := ensureQueueDevice(queueName)
	if err != nil {
		return false, err
	}
	limited, err := ensureBucket(queue, rate, link.Attrs().MTU)
	if err != nil {
		return false, err
	}
	redirected, err := ensureRedirect(link, queue)
	return raised || limited || redirected, err
}

func ensureQueueDevice(name string) (netlink.Link, bool, error) {
	link, err := netlink.LinkByName(name)
	if isNoLink(err) {
		attrs := netlink.NewLinkAttrs()
		attrs.Name = name
		link = &netlink.Ifb{LinkAttrs: attrs}
		err = netlink.LinkAdd(link)
	}
	if err != nil || isUp(link) {
		return link, false, err
	}
	// An address would tempt a program that looks for its own. A kernel without IPv6 refuses, and gives it none.
	_ = netlink.LinkSetIP6AddrGenMode(link, noLinkLocal)
	return link, true, netlink.LinkSetUp(link)
}

func ensureBucket(link netlink.Link, rate int64, mtu int) (bool, error) {
	bytes := uint64(rate) / 8
	sizeOf := func(span time.Duration, packets int) uint32 {
		return uint32(min(max(float64(bytes)*span.Seconds(), float64(packets*mtu)), math.MaxInt32))
	}
	burst := sizeOf(burstTime, minBurstPackets)
	wanted := &netlink.Tbf{
		QdiscAttrs: netlink.QdiscAttrs{LinkIndex: link.Attrs().Index, Handle: bucketHandle, Parent: netlink.HANDLE_ROOT},
		Rate:       bytes, Buffer: netlink.Xmittime(bytes, burst), Limit: burst + sizeOf(queueTime, minQueuePackets),
	}
	have, err := dumpWhole(func() ([]netlink.Qdisc, error) { return netlink.QdiscList(link) })
	if err != nil {
		return false, err
	}
	for _, qdisc := range have {
		if qdisc.Attrs().Parent != netlink.HANDLE_ROOT || qdisc.Attrs().Handle != bucketHandle {
			continue
		}
		if bucket, ok := qdisc.(*netlink.Tbf); ok && bucket.Rate == wanted.Rate && bucket.Limit == wanted.Limit {
			return false, nil
		}
		// The kernel does not replace a qdisc by one of another kind with the same handle.
		if err := netlink.QdiscDel(&netlink.GenericQdisc{QdiscAttrs: wanted.QdiscAttrs, QdiscType: qdisc.Type()}); err != nil {
			return false, err
		}
	}
	return true, netlink.QdiscReplace(wanted)
}

func ensureRedirect(link, queue netlink.Link) (bool, error) {
	filters, err := dumpWhole(func() ([]netlink.Filter, error) { return netlink.FilterList(link, ingressHandle) })
	redirects := func(filter netlink.Filter) bool {
		match, ok := filter.(*netlink.U32)
		return ok && match.RedirIndex == queue.Attrs().Index
	}
	if err != nil || slices.ContainsFunc(filters, redirects) {
		return false, err
	}
	// A filter that leads to a deleted device drops every packet, so none is kept.
	hook := &netlink.Ingress{QdiscAttrs: netlink.QdiscAttrs{LinkIndex: link.Attrs().Index, Handle: ingressHandle, Parent: netlink.HANDLE_INGRESS}}
	err = netlink.QdiscAdd(hook)
	if errors.Is(err, unix.EEXIST) {
		err = errors.Join(netlink.QdiscDel(hook), netlink.QdiscAdd(hook))
	}
	if err != nil {
		return false, err
	}
	return true, netlink.FilterAdd(&netlink.U32{
		FilterAttrs: netlink.FilterAttrs{LinkIndex: link.Attrs().Index, Parent: ingressHandle, Priority: 1, Protocol: unix.ETH_P_ALL},
		Actions:     []netlink.Action{netlink.NewMirredAction(queue.Attrs().Index)},
	})
}
