package network

import (
	"fmt"
	"net/netip"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/shoenig/test/must"
	"github.com/shoenig/test/wait"

	"github.com/berth-scheduler/berth/fingerprint"
	"github.com/berth-scheduler/berth/internal/testenv"
	structs "github.com/berth-scheduler/berth/nomad-structs"
)

// watched is an allocation that is up, with all that its watch has reported.
type watched struct {
	*host
	*Attachment
	stop func()

	mu       sync.Mutex
	networks []NetworkCondition
	repairs  string
}

func (h *host) watch(alloc *structs.Allocation, control TaskControl) *watched {
	w := &watched{host: h, Attachment: h.plan(alloc)}
	h.up(w.Attachment)
	w.begin(control)
	w.awaitCondition("")
	return w
}

func (w *watched) begin(control TaskControl) {
	w.networks = nil
	w.stop = sync.OnceFunc(w.Watch(w.Attachment, control, func(c Condition) {
		w.mu.Lock()
		defer w.mu.Unlock()
		w.networks = c.Networks
		w.repairs += strings.Join(c.Repairs, "\n")
	}))
	w.t.Cleanup(w.stop)
}

func (w *watched) in(script string) string {
	w.t.Helper()
	return w.sh(fmt.Sprintf("nsenter --net=%s sh -ec %q", w.NamespacePath, script))
}

func (w *watched) until(holds func() error) {
	w.t.Helper()
	must.Wait(w.t, wait.InitialSuccess(wait.Timeout(30*time.Second), wait.Gap(10*time.Millisecond), wait.ErrorFunc(func() error {
		w.mu.Lock()
		defer w.mu.Unlock()
		return holds()
	})))
}

// awaitRepair waits for a repair that has not been awaited before, and for the network to be sound.
func (w *watched) awaitRepair(text string) {
	w.t.Helper()
	w.until(func() error {
		if !strings.Contains(w.repairs, text) || w.networks[0].Problem != "" {
			return fmt.Errorf("the repairs %q lack %q, or %v is broken", w.repairs, text, w.networks)
		}
		w.repairs = ""
		return nil
	})
}

func (w *watched) awaitCondition(text string) {
	w.t.Helper()
	w.until(func() error {
		if w.networks == nil || !strings.Contains(fmt.Sprint(w.networks), text) {
			return fmt.Errorf("%v lacks %q", w.networks, text)
		}
		return nil
	})
}

func (w *watched) address() string {
	status, err := w.Networks[0].status(w.Networks[0].Result)
	must.NoError(w.t, err)
	return status.Addresses[0].Addr().String()
}

func (w *watched) down() {
	w.stop()
	must.NoError(w.t, w.Down(w.t.Context(), w.Attachment))
}

const layoutScript = "ip -4 -o address | cut -d' ' -f2-7; ip -4 route show table all | grep -v local | sed 's/table [0-9]*//;s/linkdown //' | sort"

func TestDamageIsRepairedWithTheSameAddress(t *testing.T) {
	for _, mode := range []string{"bridge", "cni/nat", "cni/ptp"} {
		t.Run(strings.TrimPrefix(mode, "cni/"), func(t *testing.T) {
			t.Parallel()
			if !testenv.Isolate(t) {
				return
			}
			h := newHost(t, fingerprint.Config{BridgeName: "nat"})
			h.addOutside()
			h.define("nat", "10.60.0.0/24")
			h.write("ptp", `{"cniVersion": "1.0.0", "name": "ptp", "plugins": [
				{"type": "ptp", "ipam": {"type": "host-local", "subnet": "10.61.0.0/24", "routes": [{"dst": "0.0.0.0/0"}]}}]}`)
			w := h.watch(allocation(mode), TasksCannot)
			serve(t, w.NamespacePath, 80)
			before, leases := w.in(layoutScript), h.leases()
			const veth = `$(ip -o link | grep -o 'veth[0-9a-f]\{8\}')`
			inside := "nsenter --net=" + w.NamespacePath + " "
			damages := [][2]string{
				{"ip link delete " + veth, "eth0 is gone"},
				{"ip link set " + veth + " down", "was down"},
				{inside + "ip link set eth0 down", "eth0 was down"},
				{inside + "ip -4 address flush eth0", w.address()},
			}
			if mode != "cni/ptp" {
				damages = append(damages, [2]string{"ip link delete nat", "bridge nat was gone"})
			}
			if mode == "bridge" {
				damages = append(damages, [][2]string{
					{inside + "ip route delete default", "0.0.0.0/0"},
					{"ip link set nat down", "nat was down"},
					{"echo 0 >/proc/sys/net/ipv4/ip_forward; ip address flush nat", "had lost the address"},
				}...)
			}
			for _, damage := range damages {
				h.sh(damage[0])
				w.awaitRepair(damage[1])
				call(t, "", "tcp", w.address()+":80")
				must.Eq(t, before, w.in(layoutScript), must.Sprint("after ", damage[0]))
				must.Eq(t, leases, h.leases())
			}
			must.Eq(t, "1\n", h.sh("cat /proc/sys/net/ipv4/ip_forward"))
			w.down()
			h.mustBeClean()
		})
	}
}

func TestNewAgentRepairsWhatHappenedWithoutIt(t *testing.T) {
	t.Parallel()
	if !testenv.Isolate(t) {
		return
	}
	h := newHost(t, fingerprint.Config{})
	w := h.watch(allocation("bridge"), TasksCannot)
	serve(t, w.NamespacePath, 80)
	before := w.in(layoutScript)
	for _, meanwhile := range []func(){
		func() { w.in("ip link delete eth0") },
		func() { // The last agent died in a rebuild, after the plugin had made an interface.
			saved, _ := w.loadBaseline(&w.Networks[0])
			saved.Index, saved.RebuildCause = saved.Index+100, "interface eth0 is gone"
			must.NoError(t, w.saveBaseline(&w.Networks[0], saved))
			w.in("ip -4 address flush eth0")
		},
	} {
		w.stop()
		meanwhile()
		must.True(t, w.Repairable())
		w.begin(TasksCannot)
		w.awaitRepair("attached it again, since interface eth0 is gone")
		call(t, "", "tcp", w.address()+":80")
		must.Eq(t, before, w.in(layoutScript))
	}
	w.down()
	h.mustBeClean()
}

func TestMacvlanFollowsItsMaster(t *testing.T) {
	t.Parallel()
	if !testenv.Isolate(t) {
		return
	}
	h := newHost(t, fingerprint.Config{})
	const wire = "ip link add far up type veth peer name lan0; ip link set lan0 up; ip address add 10.50.0.1/24 dev far"
	h.sh(wire)
	h.write("lan", `{"cniVersion": "1.0.0", "name": "lan", "plugins": [{"type": "macvlan", "master": "lan0",
		"ipam": {"type": "host-local", "subnet": "10.50.0.0/24", "routes": [{"dst": "0.0.0.0/0"}]}}]}`)
	w := h.watch(allocation("cni/lan", "bridge"), TasksCannot)
	serve(t, w.NamespacePath, 80)
	before := w.in(layoutScript)

	h.sh("ip link set far down")
	w.awaitCondition("eth0 has no carrier")
	h.sh("ip link delete far")
	w.awaitCondition("its master lan0 is gone")
	h.sh(wire)
	w.awaitRepair("attached it again")
	must.Eq(t, "10.50.0.1", call(t, "", "tcp", w.address()+":80"))
	must.SliceContainsAll(t, strings.Split(before, "\n"), strings.Split(w.in(layoutScript), "\n"))
	w.down()
	h.mustBeClean()
}

func TestBridgeToALANIsNotMadeAnew(t *testing.T) {
	t.Parallel()
	if !testenv.Isolate(t) {
		return
	}
	h := newHost(t, fingerprint.Config{})
	const build = "ip link add br0 up type bridge; ip link set lan0 up master br0"
	h.sh("ip link add far up type veth peer name lan0; ip address add 10.50.0.1/24 dev far; " + build)
	h.write("lan", `{"cniVersion": "1.0.0", "name": "lan", "plugins": [{"type": "bridge", "bridge": "br0",
		"ipam": {"type": "host-local", "subnet": "10.50.0.0/24"}}]}`)
	w := h.watch(allocation("cni/lan"), TasksCannot)
	serve(t, w.NamespacePath, 80)
	h.sh("ip link set far down")
	w.awaitCondition("no uplink with a carrier")
	h.sh("ip link delete br0; ip link set far up")
	w.awaitCondition("br0 is gone")
	w.stop()
	w.begin(TasksCannot) // as a new agent does
	w.awaitCondition("br0 is gone")
	h.sh(build)
	w.awaitRepair("was not on the bridge br0")
	call(t, "", "tcp", w.address()+":80")

	h.sh("ip link delete br0")
	w.awaitCondition("br0 is gone or down")
	w.in("ip link delete eth0")
	w.awaitCondition("br0 is gone}")
	h.sh(build)
	w.awaitRepair("attached it again")
	call(t, "", "tcp", w.address()+":80")
}

func TestTasksKeepTheirOwnChanges(t *testing.T) {
	t.Parallel()
	if !testenv.Isolate(t) {
		return
	}
	h := newHost(t, fingerprint.Config{})
	// An added address is listed by a look that has seen the changes before it.
	manager := h.watch(allocation("bridge"), TasksManage)
	manager.in("ip route delete default; ip address add 10.9.0.1/24 dev eth0")
	manager.awaitCondition(manager.address() + "/20 10.9.0.1/24")
	must.StrNotContains(t, manager.in("ip route"), "default")
	manager.in("ip -4 address flush eth0; ip link set eth0 down name wan")
	must.True(t, manager.Repairable()) // So a new agent restarts nothing.

	root := h.watch(allocation("bridge"), TasksMay)
	root.in("ip route replace default via 172.26.64.99; ip address add 10.9.0.2/24 dev eth0")
	root.awaitCondition("10.9.0.2/24")
	must.StrContains(t, root.in("ip route"), "default via 172.26.64.99")
	must.Eq(t, 1, strings.Count(root.in("ip route"), "default"))
	for _, outcome := range []string{"repaired it", "repaired it", "left eth0 to the tasks"} {
		root.in("ip route delete default")
		root.awaitRepair(outcome)
	}
	must.StrNotContains(t, root.in("ip route"), "default")
}

func TestGainedAddressesAreListedWhileTheyLast(t *testing.T) {
	t.Parallel()
	if !testenv.Isolate(t) {
		return
	}
	w := newHost(t, fingerprint.Config{}).watch(allocation("bridge"), TasksCannot)
	own := "[" + w.address() + "/20"
	w.in("ip address add fd00:c::9/64 dev eth0 nodad; ip address add fe80::9/64 dev eth0; ip address add 10.8.0.1/24 dev lo")
	w.awaitCondition(own + " fd00:c::9/64]")
	w.in("ip address add 10.9.0.1/24 dev eth0; ip address delete fd00:c::9/64 dev eth0")
	w.awaitCondition(own + " 10.9.0.1/24]")

	w.stop()
	w.in("ip address add 10.9.0.2/24 dev eth0")
	w.begin(TasksCannot)
	w.awaitCondition(own + " 10.9.0.1/24 10.9.0.2/24]")
	w.in("ip address flush dev eth0 to 10.9.0.0/24")
	w.awaitCondition(own + "]")
	must.Eq(t, "", w.repairs)
}

func TestInterfaceThatATaskMovedIsNotMadeTwice(t *testing.T) {
	t.Parallel()
	if !testenv.Isolate(t) {
		return
	}
	h := newHost(t, fingerprint.Config{})
	h.sh("ip netns add nested; ip link add far up type veth peer name lan0; ip link set lan0 up")
	h.write("lan", `{"cniVersion": "1.0.0", "name": "lan", "plugins": [{"type": "macvlan", "master": "lan0",
		"ipam": {"type": "host-local", "subnet": "10.50.0.0/24"}}]}`)
	w := h.watch(allocation("cni/lan", "bridge"), TasksManage)
	w.in("ip link set eth0 netns nested")
	for _, address := range []string{"10.9.0.1/24", "10.9.0.2/24"} { // The second follows a whole look.
		w.in("ip address add " + address + " dev eth1")
		w.awaitCondition(address)
	}
	must.StrNotContains(t, w.in("ip link"), "eth0")
	h.sh("ip link delete far")
	w.in("ip address add 10.9.0.3/24 dev eth1")
	w.awaitCondition("its master lan0 is gone")
}

func TestPortsMoveToAnotherAddress(t *testing.T) {
	t.Parallel()
	if !testenv.Isolate(t) {
		return
	}
	h := newHost(t, fingerprint.Config{})
	h.addOutside()
	h.sh("ip address add 192.0.2.9/24 dev uplink")
	h.write("mapped", `{"cniVersion": "1.0.0", "name": "mapped", "plugins": [
		{"type": "bridge", "isDefaultGateway": true, "ipam": {"type": "host-local", "subnet": "10.60.0.0/24"}},
		{"type": "firewall", "backend": "iptables"}, {"type": "portmap", "capabilities": {"portMappings": true}}]}`)
	h.sh("iptables -P FORWARD ACCEPT")
	for i, mode := range []string{"bridge", "cni/mapped"} {
		alloc := allocation(mode)
		alloc.Ports = []structs.AllocatedPort{{Value: 9090 + i, To: 80, HostIPs: []netip.Addr{netip.MustParseAddr("192.0.2.1")}}}
		a := h.plan(alloc)
		h.up(a)
		serve(t, a.NamespacePath, 80)
		must.True(t, a.Maps(alloc))

		alloc.Ports[0].HostIPs[0] = netip.MustParseAddr("192.0.2.9")
		must.False(t, a.Maps(alloc))
		must.NoError(t, h.MovePorts(t.Context(), a, alloc))
		must.True(t, a.Maps(alloc))
		must.Eq(t, "192.0.2.2", call(t, outside, "tcp", fmt.Sprint("192.0.2.9:", 9090+i)))
		must.StrNotContains(t, h.rules(), "192.0.2.1")
		must.NoError(t, h.Down(t.Context(), a))
	}
	h.mustBeClean()
}

func TestHostIsCutOffWithoutAnyCarrier(t *testing.T) {
	t.Parallel()
	if !testenv.Isolate(t) {
		return
	}
	h := newHost(t, fingerprint.Config{})
	h.addOutside()
	h.up(h.plan(allocation("bridge"))) // Its veth has a carrier, but leads nowhere.
	must.False(t, h.Unplugged())
	h.sh("ip -n outside link set eth0 down")
	h.await(h.Unplugged)
}
