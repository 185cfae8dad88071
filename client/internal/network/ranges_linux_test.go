package network

import (
	"fmt"
	"net/netip"
	"strings"
	"testing"

	"github.com/shoenig/test/must"

	"github.com/berth-scheduler/berth/client/internal/alloc/nodefault"
	"github.com/berth-scheduler/berth/fingerprint"
	"github.com/berth-scheduler/berth/internal/testenv"
	structs "github.com/berth-scheduler/berth/nomad-structs"
)

func onLAN(addresses ...string) *structs.Allocation {
	alloc := allocation("cni/lan")
	for _, address := range addresses {
		alloc.Addresses = append(alloc.Addresses, structs.AllocatedAddress{Network: "cni/lan", Address: netip.MustParsePrefix(address)})
	}
	return alloc
}

func newHostOnLAN(t *testing.T) *host {
	h := newHost(t, fingerprint.Config{})
	h.addOutside()
	h.write("lan", `{"cniVersion": "1.0.0", "name": "lan", "plugins": [{"type": "macvlan", "master": "uplink",
		"ipam": {"type": "host-local", "ranges": [[{"subnet": "192.0.2.0/24"}], [{"subnet": "2001:db8::/64"}]]}}]}`)
	return h
}

func TestReservedAddressesOfARangeReachHostLocal(t *testing.T) {
	if !testenv.Isolate(t) {
		return
	}
	h := newHostOnLAN(t)
	a := h.plan(onLAN("192.0.2.77/24", "2001:db8::77/64", "fe80::ff:fe00:1/64")) // The last reserves a MAC address.
	must.Eq(t, "[192.0.2.77/24 2001:db8::77/64]", fmt.Sprint(h.up(a)[0].Addresses))
	must.NoError(t, h.Down(t.Context(), saved(t, a)))
	h.mustBeClean()

	_, err := h.Plan(onLAN("198.51.100.7/24"), interpolate)
	must.ErrorContains(t, err, "no longer has the address 198.51.100.7")
	must.True(t, nodefault.Is(err))
}

func TestAddressInAJobsArgumentMayBeReserved(t *testing.T) {
	if !testenv.Isolate(t) {
		return
	}
	h := newHostOnLAN(t)
	ranged := h.plan(withArgs(onLAN("192.0.2.77/24", "2001:db8::77/64"), "IP", "192.0.2.77"))
	must.Eq(t, "[192.0.2.77/24 2001:db8::77/64]", fmt.Sprint(h.up(ranged)[0].Addresses))

	h.write("lan", `{"cniVersion": "1.0.0", "name": "lan", "type": "macvlan", "master": "uplink", "ipam": {"type": "static"}}`)
	fixed := h.plan(withArgs(onLAN("192.0.2.78/32"), "IP", "192.0.2.78/24"))
	must.Eq(t, "[192.0.2.78/24]", fmt.Sprint(h.up(fixed)[0].Addresses))
}

func TestAddressOfAnotherMachineIsNotTaken(t *testing.T) {
	if !testenv.Isolate(t) {
		return
	}
	h := newHostOnLAN(t)
	mac := strings.Fields(h.sh("ip -n outside -br link show eth0"))[2]
	for foreign, addresses := range map[string][]string{
		"192.0.2.2":   {"192.0.2.2/24", "2001:db8::77/64"},
		"2001:db8::2": {"192.0.2.77/24", "2001:db8::2/64"},
	} {
		a := h.plan(onLAN(addresses...))
		_, err := h.Up(t.Context(), a)
		must.ErrorContains(t, err, foreign+" is in use by "+mac)
		must.True(t, nodefault.Is(err))
		must.Eq(t, []netip.Addr{netip.MustParseAddr(foreign)}, ForeignAddresses(err))
		must.NoError(t, h.Down(t.Context(), a))
	}
	h.mustBeClean()
}
