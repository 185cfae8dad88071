package network

import (
	"context"
	"fmt"
	"net/netip"
	"os/exec"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/shoenig/test"
	"github.com/shoenig/test/must"
	"github.com/vishvananda/netns"

	"github.com/berth-scheduler/berth/fingerprint"
	"github.com/berth-scheduler/berth/internal/testenv"
	structs "github.com/berth-scheduler/berth/nomad-structs"
)

const (
	router = "10.70.0.1"
	// beyond can be reached only through the router.
	beyond = "192.0.2.1"
)

// newSwitchedHost has a switch, with the router on it, and an eth0 that no allocation's may clash with.
func newSwitchedHost(t *testing.T) *host {
	h := newHost(t, fingerprint.Config{})
	h.sh("ip link add switch up type bridge; ip address add " + router + "/24 dev switch; ip address add " + beyond + " dev lo; ip link add eth0 type bridge")
	serve(t, "", 80)
	return h
}

// plugScript stands in for a network card with a veth.
func plugScript(name, mac string) string {
	return fmt.Sprintf("ip link add to-%[1]s up master switch type veth peer name %[1]s address %[2]s", name, mac)
}

func withENI(last int, eni structs.AllocatedENI, modes ...string) *structs.Allocation {
	alloc := allocation(modes...)
	alloc.ENI = &eni
	alloc.Addresses = []structs.AllocatedAddress{{
		Network: structs.NetworkModeENI, Pool: "subnet",
		Address: netip.MustParsePrefix(fmt.Sprintf("10.70.0.%d/24", last)), Gateway: netip.MustParseAddr(router),
	}}
	return alloc
}

var listedDevice = structs.AllocatedENI{Way: structs.ENIDevice}

func (h *host) down(a *Attachment) {
	h.t.Helper()
	for range 2 {
		must.NoError(h.t, h.Down(h.t.Context(), a))
	}
}

// restart forgets all that is not on disk.
func (h *host) restart() {
	names := h.devices.names
	h.Manager = New(h.config, h.log)
	h.SetDevices(names)
}

func (h *host) mustCount(usable int, problem string) {
	h.t.Helper()
	count, problems := h.CountDevices()
	must.Eq(h.t, usable, count)
	must.StrContains(h.t, strings.Join(problems, "\n"), problem)
}

func TestPortOfAnENIIsMappedOnlyWhereTheHostForwards(t *testing.T) {
	if !testenv.Isolate(t) {
		return
	}
	h := newSwitchedHost(t)
	h.sh(plugScript("eth1", "02:00:00:00:00:01") + "; echo 0 >/proc/sys/net/ipv4/ip_forward")
	h.SetDevices([]string{"eth1"})
	a := h.plan(withPort(withENI(10, listedDevice, "eni"), 25000, beyond))
	must.Eq(t, []int{25000}, h.up(a)[0].UnmappedPorts)
	h.down(a)

	h.sh("echo 1 >/proc/sys/net/ipv4/ip_forward")
	must.SliceEmpty(t, h.up(a)[0].UnmappedPorts)
	serve(t, a.NamespacePath, 8080)
	must.Eq(t, beyond, call(t, "", "tcp", beyond+":25000"))
}

func TestEachDeviceIsLentOnce(t *testing.T) {
	if !testenv.Isolate(t) {
		return
	}
	h := newSwitchedHost(t)
	h.sh(plugScript("eth1", "02:00:00:00:00:01") + ";" + plugScript("eth2", "02:00:00:00:00:02") + "; ip link set eth2 alias rack-7")
	h.SetDevices([]string{"switch", "eth1", "eth2", "eth3"})
	h.mustCount(2, "interface switch has the host's address")
	h.mustCount(2, "there is no interface eth3")

	both := []*Attachment{h.plan(withENI(10, listedDevice, "eni")), h.plan(withENI(11, listedDevice, "eni"))}
	unstarted := saved(t, both[1])
	var starting sync.WaitGroup
	for _, a := range both {
		starting.Go(func() {
			_, err := h.Up(t.Context(), a)
			test.NoError(t, err)
		})
	}
	starting.Wait()
	h.restart()
	for i, a := range both {
		must.NoError(t, h.Intact(saved(t, a)))
		must.Eq(t, fmt.Sprintf("10.70.0.1%d", i), call(t, a.NamespacePath, "tcp", beyond+":80"))
	}
	h.mustCount(2, "")
	_, err := h.Up(t.Context(), h.plan(withENI(12, listedDevice, "eni")))
	must.ErrorContains(t, err, "none of the eni block's devices is free")

	// One task has meddled, and the other's record is from before its set-up.
	h.sh("nsenter --net=" + both[0].NamespacePath + " ip link set eth0 down address 02:00:00:00:00:99 name mine")
	must.NoError(t, h.Reclaim(t.Context(), both[0].ContainerID))
	h.down(unstarted)
	must.StrContains(t, h.sh("ip link show eth1"), "02:00:00:00:00:01")
	must.StrContains(t, h.sh("ip link show eth2"), "alias rack-7")
	must.StrNotContains(t, h.sh("ip address"), lentAlias)
	must.StrNotContains(t, h.sh("ip address"), "10.70.0.10")
	h.mustCount(2, "")
}

// The kernel hands a real device back under another name when its namespace ends.
// It would destroy a veth, so the test does the handing back.
func TestADeviceComesHomeAfterACrash(t *testing.T) {
	for _, when := range []string{"before the teardown", "after the teardown"} {
		t.Run(when, func(t *testing.T) {
			if !testenv.Isolate(t) {
				return
			}
			h := newSwitchedHost(t)
			h.sh(plugScript("eth1", "02:00:00:00:00:01"))
			h.SetDevices([]string{"eth1"})
			a := h.plan(withENI(10, listedDevice, "eni"))
			h.up(a)
			dying, err := netns.GetFromPath(a.NamespacePath)
			must.NoError(t, err)
			defer dying.Close()
			must.NoError(t, removeNamespace(a.NamespacePath))
			h.restart()
			must.Error(t, h.Intact(a))

			if when == "after the teardown" {
				h.down(a)
				h.mustCount(0, "there is no interface eth1")
			}
			h.sh(fmt.Sprintf("nsenter --net=/proc/$PPID/fd/%d ip link set eth0 netns $$ name dev7", dying))
			h.down(a)
			h.mustCount(1, "")
			next := h.plan(withENI(11, listedDevice, "eni"))
			h.up(next)
			must.Eq(t, "10.70.0.11", call(t, next.NamespacePath, "tcp", router+":80"))
		})
	}
}

func TestADedicatedENIIsFoundByItsMAC(t *testing.T) {
	if !testenv.Isolate(t) {
		return
	}
	h := newSwitchedHost(t)
	h.sh(plugScript("ens6", "0a:00:00:00:00:01"))
	a := h.plan(withENI(10, structs.AllocatedENI{Way: structs.ENIDedicated, MAC: "0A:00:00:00:00:02"}, "eni"))
	impatient, cancel := context.WithTimeout(t.Context(), 200*time.Millisecond)
	defer cancel()
	_, err := h.Up(impatient, a)
	must.ErrorContains(t, err, "no interface with that MAC address")

	late := exec.Command("sh", "-c", "sleep 0.3; "+plugScript("ens7", "0a:00:00:00:00:02"))
	must.NoError(t, late.Start())
	h.up(a)
	must.NoError(t, late.Wait())
	h.up(a) // as after a crash
	must.Eq(t, "10.70.0.10", call(t, a.NamespacePath, "tcp", beyond+":80"))
	h.down(a)
	must.StrContains(t, h.sh("ip link show "+a.hostName()), "0a:00:00:00:00:02")
	h.sh("ip link show ens6")

	// The cloud may take it away first.
	h.up(a)
	h.sh("ip link delete to-ens7")
	must.ErrorContains(t, h.Intact(a), "is gone")
	h.down(a)
}

// A macvlan stands in for the VLAN link, so tagging itself is not tested.
func TestBranchesShareTheTrunk(t *testing.T) {
	if !testenv.Isolate(t) {
		return
	}
	const trunk = "0a:00:00:00:00:ff"
	h := newSwitchedHost(t)
	h.untaggedBranches = true
	h.sh(plugScript("ens6", trunk))
	var all []*Attachment
	for vlan := 1; vlan <= 2; vlan++ {
		mac := fmt.Sprintf("0a:00:00:00:00:0%d", vlan)
		a := h.plan(withENI(10+vlan, structs.AllocatedENI{Way: structs.ENIBranch, MAC: mac, VLAN: vlan, TrunkMAC: trunk}, "eni"))
		h.up(a)
		address := fmt.Sprintf("10.70.0.1%d", vlan)
		must.Eq(t, address, call(t, a.NamespacePath, "tcp", beyond+":80"))
		must.StrContains(t, h.sh("ip neighbour show "+address), mac)
		all = append(all, a)
	}
	h.down(all[0])
	must.Eq(t, "10.70.0.12", call(t, all[1].NamespacePath, "tcp", beyond+":80"))

	// A crash may leave the link on the host.
	_, err := h.addBranch(all[0].hostName(), all[0].Networks[0].ENI)
	must.NoError(t, err)
	h.down(all[0])
	must.StrNotContains(t, h.sh("ip link"), all[0].hostName())
}

func TestAnENIBesideAnotherNetwork(t *testing.T) {
	if !testenv.Isolate(t) {
		return
	}
	h := newSwitchedHost(t)
	h.sh(plugScript("eth1", "02:00:00:00:00:01"))
	h.SetDevices([]string{"eth1"})
	h.define("a", "10.80.0.0/24")
	a := h.plan(withENI(10, listedDevice, "cni/a", "eni"))
	must.Eq(t, "eth1", h.up(a)[1].InterfaceName)
	must.Eq(t, "10.70.0.10", call(t, a.NamespacePath, "tcp", router+":80"))
	serve(t, a.NamespacePath, 8080)
	must.Eq(t, router, call(t, "", "tcp", "10.70.0.10:8080"))
	must.StrContains(t, h.sh("nsenter --net="+a.NamespacePath+" ip route get "+beyond+" from 10.70.0.10"), "dev eth1")
	h.down(a)

	// A later network's failure gives the device back.
	h.install("broken", "exit 1")
	h.define("b", "10.81.0.0/24", `{"type": "broken"}`)
	_, err := h.Up(t.Context(), h.plan(withENI(10, listedDevice, "eni", "cni/b")))
	must.Error(t, err)
	h.sh("ip link show eth1")
	h.mustBeClean()
}
