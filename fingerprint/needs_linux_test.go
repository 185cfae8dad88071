package fingerprint

import (
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/shoenig/test/must"

	"github.com/berth-scheduler/berth/internal/testenv"
	structs "github.com/berth-scheduler/berth/nomad-structs"
)

const hostLocal = `"ipam": {"type": "host-local", "subnet": "10.1.0.0/24"}`

func define(t *testing.T, dir, name string, plugins ...string) {
	t.Helper()
	text := fmt.Sprintf(`{"cniVersion": "1.0.0", "name": %q, "plugins": [{%s}]}`, name, strings.Join(plugins, "}, {"))
	must.NoError(t, os.WriteFile(filepath.Join(dir, name+".conflist"), []byte(text), 0o600))
}

// script installs a plugin that speaks CNI 1.1 and runs a shell command for STATUS.
func script(t *testing.T, path, status string) {
	t.Helper()
	text := `#!/bin/sh
case $CNI_COMMAND in
VERSION) echo '{"cniVersion": "1.1.0", "supportedVersions": ["0.4.0", "1.0.0", "1.1.0"]}';;
STATUS) ` + status + `;;
esac`
	must.NoError(t, os.WriteFile(path, []byte(text), 0o700))
}

func TestReferencePluginsAreCheckedAgainstTheHost(t *testing.T) {
	if !testenv.Isolate(t) {
		return
	}
	sh(t, `ip link add uplink up type veth peer name p0; ip link set p0 up
		ip addr add 192.0.2.1/24 dev uplink; ip route add default via 192.0.2.254
		ip link add good up mtu 1400 type veth peer name p1; ip link set p1 up
		ip link add unplugged up type veth peer name off
		ip link add br0 up type bridge; ip addr add 10.9.0.1/24 dev br0; ip link set p1 master br0
		ip link add br1 up type bridge; ip link add cable up master br1 type veth peer name p2; ip link set p2 up
		ip link add mv link p0 type macvlan`)
	ip := testenv.Program(t, "ip")
	t.Setenv("PATH", t.TempDir())
	const ptp, gateway = `"type": "ptp", ` + hostLocal, `"type": "bridge", "isGateway": true, `
	macvlan := func(settings string) string { return `"type": "macvlan", ` + hostLocal + `, ` + settings }
	ptpWith := func(ipam string) string { return strings.TrimSuffix(ptp, "}") + ", " + ipam + "}" }
	cases := []struct {
		want    string
		plugins []string
	}{
		{"ready with 253 addresses", []string{macvlan(`"master": "good", "mtu": 1400`), `"type": "sbr"`}},
		{"ready with 253 addresses", []string{macvlan(`"mode": "bridge"`)}},
		{"master eth7 does not exist", []string{macvlan(`"master": "eth7"`)}},
		{"master off is down", []string{macvlan(`"master": "off"`)}},
		{"master unplugged has no carrier", []string{macvlan(`"master": "unplugged"`)}},
		{"master lo is no Ethernet interface", []string{macvlan(`"master": "lo"`)}},
		{"master p1 is a port of br0", []string{macvlan(`"master": "p1"`)}},
		{"has MTU 1400, below the file's 1500", []string{macvlan(`"master": "good", "mtu": 1500`)}},
		{"has MTU 1400, below the file's 9000", []string{macvlan(`"master": "good"`), `"type": "tuning", "mtu": 9000`}},
		{`mode "nat" is unknown`, []string{macvlan(`"master": "good", "mode": "nat"`)}},
		{"mtu cannot be a JSON string", []string{macvlan(`"master": "good", "mtu": "1400"`)}},
		{"ready with 1 addresses", []string{macvlan(`"master": "good", "mode": "passthru"`)}},
		{"ptp: mtu cannot be a JSON string", []string{ptp + `, "mtu": "1400"`}},
		{"bridge cannot read its settings", []string{`"type": "bridge", "bridge": "br1", "enabledad": "true"`}},
		{"tuning cannot read its settings", []string{ptp, `"type": "tuning", "promisc": "on"`}},
		{"passthru would take all its traffic", []string{macvlan(`"mode": "passthru"`)}},
		{"master p0 already carries macvlan mv", []string{macvlan(`"master": "p0", "mode": "passthru"`)}},
		{"ready with 1 addresses", []string{macvlan(`"master": "good", "mac": "02:00:00:00:00:01"`)}},
		{"ready with 1 addresses", []string{ptp, `"type": "tuning", "mac": "02:00:00:00:00:01"`}},
		{"ready with 1 addresses", []string{`"type": "macvlan", "ipam": {"type": "static", "addresses": [{"address": "10.1.0.2/24"}]}`}},
		{"ready with 1 addresses", []string{`"type": "host-device", "device": "off", ` + hostLocal}},
		{"the host has no device eth7", []string{`"type": "host-device", "device": "eth7"`}},
		{"the host has no device 0000:ff:1f.7", []string{`"type": "host-device", "pciBusID": "0000:ff:1f.7"`}},
		{"taking it would cut the node off", []string{`"type": "host-device", "device": "uplink"`}},
		{`it has no "master"`, []string{`"type": "vlan", "vlanId": 5, ` + hostLocal}},
		{"good exists and is no bridge", []string{`"type": "bridge", "bridge": "good", ` + hostLocal}},
		{"br0 has the address 10.9.0.1/24, not 10.1.0.1/24", []string{gateway + `"bridge": "br0", ` + hostLocal}},
		{"uplink already has an address in 192.0.2.0/24", []string{gateway + `"ipam": {"type": "host-local", "subnet": "192.0.2.0/24"}`}},
		{"would take the gateway's address 10.1.0.1/24 on", []string{gateway + `"bridge": "br0", "forceAddress": true, ` + hostLocal}},
		{"would take the gateway's address on every node", []string{gateway + `"bridge": "br1", "ipam": {"type": "static"}`}},
		{"ready with 253", []string{gateway + `"bridge": "br0", "ipam": {"type": "host-local", "subnet": "10.9.0.0/24"}`}},
		{"ready with 253", []string{`"type": "bridge", "bridge": "br1", ` + hostLocal}},
		{"zero or multicast", []string{macvlan(`"master": "good", "mac": "01:00:00:00:00:01"`)}},
		{"ptp has made the interface already", []string{ptp, macvlan(`"master": "good"`)}},
		{"its link leads to no DHCP server", []string{`"type": "ptp", "ipam": {"type": "dhcp"}`}},
		{`has no "gateway"`, []string{`"type": "ptp", "ipam": {"type": "static", "addresses": [{"address": "10.1.0.2/24"}]}`}},
		{"below the 1280 that IPv6 needs", []string{`"type": "ptp", "mtu": 1200, "ipam": {"type": "host-local", "subnet": "fd00::/64"}`}},
		{"cannot read its resolvConf", []string{ptpWith(`"resolvConf": "/run/absent"`)}},
		{"through 10.2.0.1, which is outside 10.1.0.0/24", []string{ptpWith(`"routes": [{"dst": "0.0.0.0/0", "gw": "10.2.0.1"}]`)}},
		{"ready with 253", []string{ptpWith(`"routes": [{"dst": "0.0.0.0/0", "gw": "10.1.0.9"}, {"dst": "::/0", "gw": "fe80::1"}]`)}},
		{"bridge's ipMasq needs iptables", []string{gateway + `"ipMasq": true, ` + hostLocal}},
		{"firewall needs iptables", []string{ptp, `"type": "firewall"`}},
		{"firewall needs firewalld", []string{ptp, `"type": "firewall", "backend": "firewalld"`}},
		{"portmap needs iptables", []string{ptp, `"type": "portmap"`}},
		{"list a plugin that makes one before it", []string{`"type": "sbr"`}},
		{"it gives an allocation no interface", []string{`"type": "loopback"`}},
		{"bridge br0 must be in the allocation's namespace", []string{`"type": "tap", "bridge": "br0"`}},
		{"it needs addresses", []string{`"type": "ptp"`}},
		{"ready with 253", []string{ptp, `"type": "tuning", "sysctl": {"net.core.somaxconn": "9", "net.ipv4.conf.IFNAME.arp_filter": "1"}`}},
		{"no sysctl net.core.nonsense", []string{ptp, `"type": "tuning", "sysctl": {"net.core.nonsense": "1"}`}},
		{"does not start with net.", []string{ptp, `"type": "tuning", "sysctl": {"vm.swappiness": "1"}`}},
		{"a rate and its burst go together", []string{ptp, `"type": "bandwidth", "ingressRate": 1000`}},
		{"it shapes only a veth", []string{macvlan(`"master": "good"`), `"type": "bandwidth", "ingressRate": 1000, "ingressBurst": 1000`}},
	}
	dir := t.TempDir()
	for i, c := range cases {
		define(t, dir, fmt.Sprint("n", i), c.plugins...)
	}
	define(t, dir, "ipvlan", `"type": "ipvlan", "master": "good", `+hostLocal)
	define(t, dir, "vlan", `"type": "vlan", "master": "good", "vlanId": 5, `+hostLocal)
	links := func() string {
		output, err := exec.Command(ip, "-brief", "link").Output()
		must.NoError(t, err)
		return fmt.Sprint(strings.Count(string(output), "\n"), " links")
	}
	before := links()
	w, err := New(Config{CNIConfigDir: dir, CNIPath: testenv.CNIPlugins(t)}, nil, Allocations{})
	must.NoError(t, err)
	must.Eq(t, before, links())
	for i, c := range cases {
		must.StrContains(t, stateOf(fmt.Sprint("cni/n", i))(w.Node()), c.want, must.Sprint(c.plugins))
	}

	// Kernels differ, so the kernel itself says what is right.
	for kind, want := range map[string]string{"ipvlan": "ready with 253 addresses", "vlan id 5": "ready with 1 addresses"} {
		name, _, _ := strings.Cut(kind, " ")
		if exec.Command(ip, strings.Fields("link add link good type "+kind)...).Run() != nil {
			want = "the kernel cannot make " + name + " links"
		}
		must.StrContains(t, stateOf("cni/"+name)(w.Node()), want)
	}
}

func TestMasterInTheAllocation(t *testing.T) {
	if !testenv.Isolate(t) {
		return
	}
	dir, old, recent := t.TempDir(), t.TempDir(), t.TempDir()
	script(t, old+"/macvlan", ":")
	script(t, recent+"/macvlan", `:;; DEL) echo '{"code": 999, "msg": "cannot unmarshal string into NetConf.linkInContainer"}'; exit 1`)
	const stacked = `"type": "macvlan", "linkInContainer": true`
	define(t, dir, "first", stacked)
	define(t, dir, "second", stacked+`, "master": "eth1"`)
	define(t, dir, "multus", stacked+`, "master": "net1"`)
	w, err := New(Config{CNIConfigDir: dir, CNIPath: recent}, nil, Allocations{})
	must.NoError(t, err)
	must.Eq(t, "eth0", w.Node().Network("cni/first").StacksOn)
	must.Eq(t, "eth1", w.Node().Network("cni/second").StacksOn)
	must.Eq(t, "", w.Node().Network("cni/second").Problem)
	must.StrContains(t, stateOf("cni/multus")(w.Node()), "master net1 must be an interface of the allocation")

	w, err = New(Config{CNIConfigDir: dir, CNIPath: old}, nil, Allocations{})
	must.NoError(t, err)
	must.StrContains(t, stateOf("cni/second")(w.Node()), "does not know linkInContainer")
}

func TestHostInterfacesTellOfTheirCarrier(t *testing.T) {
	if !testenv.Isolate(t) {
		return
	}
	// The bridge "local" has no carrier for want of containers, and "lan" keeps one from its container.
	sh(t, `ip link add one up type veth peer name p1; ip addr add 10.1.0.1/24 dev one
		ip link add local up type bridge; ip addr add 10.2.0.1/24 dev local; ip link add veth1 up master local type veth peer name p2
		ip link add lan up type bridge; ip addr add 10.3.0.1/24 dev lan; ip link add cable up master lan type veth peer name p3
		ip link add veth2 up master lan type veth peer name p4; ip link set p4 up`)
	w := watch(t, Config{HostNetworks: []HostNetwork{{Name: "all", CIDR: "10.0.0.0/8"}}})
	unplugged := func(node *structs.Node) string {
		var names []string
		for _, device := range node.NodeResources.NodeNetworks {
			if device.NoCarrier {
				names = append(names, device.Device)
			}
		}
		return fmt.Sprint(names)
	}
	await(t, w, unplugged, "[one lan]")
	sh(t, "ip link set p1 up; ip link set p3 up")
	await(t, w, unplugged, "[]")
}

func TestNetworksFollowMastersDaemonsAndStatus(t *testing.T) {
	if !testenv.Isolate(t) {
		return
	}
	testenv.Program(t, "iptables")
	dir, bin := t.TempDir(), t.TempDir()
	script(t, bin+"/flannel", ":")
	script(t, bin+"/sdn", `test -e /run/sdn || { echo '{"code": 50, "msg": "daemon is not running"}'; exit 1; }`)
	define(t, dir, "lan", `"type": "macvlan", "master": "one", `+hostLocal)
	define(t, dir, "dhcp", `"type": "bridge", "ipam": {"type": "dhcp", "daemonSocketPath": "/run/dhcp.sock"}`)
	define(t, dir, "kube", `"type": "ptp", `+hostLocal, `"type": "portmap", "externalSetMarkChain": "MARK-MASQ"`)
	define(t, dir, "flannel", `"type": "flannel"`)
	sh(t, `cd `+dir+`
		echo '{"cniVersion": "1.1.0", "name": "sdn", "plugins": [{"type": "sdn"}]}' > sdn.conflist
		echo '{"cniVersions": ["0.4.0", "1.0.0", "1.1.0"], "name": "either", "plugins": [{"type": "ptp", `+hostLocal+`}]}' > either.conflist`)
	w := watch(t, Config{CNIConfigDir: dir, CNIPath: bin + ":" + testenv.CNIPlugins(t)})
	expect := func(states map[string]string) {
		t.Helper()
		for name, want := range states {
			await(t, w, stateOf("cni/"+name), want)
		}
	}
	expect(map[string]string{
		"lan": "does not exist", "dhcp": "does not answer on /run/dhcp.sock", "flannel": "/run/flannel/subnet.env does not exist",
		"sdn": `"sdn" is not ready: daemon is not running`, "either": "ready with 253 addresses", "kube": "no chain MARK-MASQ",
	})

	daemon, err := net.ListenUnix("unix", &net.UnixAddr{Name: "/run/dhcp.sock"})
	must.NoError(t, err)
	daemon.SetUnlinkOnClose(false)
	sh(t, `ip link add one up type veth peer name two; ip link set two up; touch /run/sdn; mkdir /run/flannel
		iptables -t nat -N MARK-MASQ
		printf 'FLANNEL_NETWORK=10.2.0.0/16\nFLANNEL_SUBNET=10.2.3.1/29\nFLANNEL_MTU=1450\nFLANNEL_IPMASQ=true\n' > /run/flannel/subnet.env`)
	expect(map[string]string{"lan": "ready with 253", "dhcp": "ready without", "flannel": "ready with 5 addresses", "sdn": "ready without"})
	await(t, w, stateOf("cni/kube"), "ready with 253")

	must.NoError(t, daemon.Close())
	sh(t, `ip link set two down; rm /run/sdn; mkdir -p /var/lib/cni/networks/flannel; cd /var/lib/cni/networks/flannel
		for i in 2 3 4 5 6; do echo theirs > 10.2.3.$i; done`)
	expect(map[string]string{"lan": "has no carrier", "dhcp": "does not answer", "flannel": "ready with 0 addresses", "sdn": "is not ready"})
}

func TestDeviceThatAnAllocationHasTakenIsNotMissing(t *testing.T) {
	if !testenv.Isolate(t) {
		return
	}
	dir := t.TempDir()
	sh(t, "ip link add one up address 02:00:00:00:00:01 type veth peer name two; ip link set two up")
	define(t, dir, "a", `"type": "host-device", "device": "one"`)
	define(t, dir, "b", `"type": "host-device", "hwaddr": "02:00:00:00:00:01"`)
	var used atomic.Bool
	allocations := Allocations{UsesNetwork: func(mode string) bool { return mode == "cni/a" && used.Load() }}
	w, err := New(Config{CNIConfigDir: dir, CNIPath: testenv.CNIPlugins(t)}, nil, allocations)
	must.NoError(t, err)
	pass := func() { w.repeat(t.Context(), false, func(s *source) bool { return s.every > 0 }) }
	before := w.Node()
	must.Eq(t, "there is only one device one", before.Network("cni/a").LimitedBy)
	must.Eq(t, []structs.NetworkConflict{{Mode: "cni/b", Needs: "device one"}}, before.Network("cni/a").Excludes)

	used.Store(true)
	sh(t, "ip link del one")
	pass()
	must.Eq(t, before.NodeResources.Networks, w.Node().NodeResources.Networks)

	used.Store(false)
	pass()
	pass()
	must.StrContains(t, stateOf("cni/a")(w.Node()), "the host has no device one")
}

func TestListenersAreTheHostsOwn(t *testing.T) {
	if !testenv.Isolate(t) {
		return
	}
	sh(t, "ip link add one up type veth peer name two; ip addr add 192.0.2.1/24 dev one")
	listen := func(network, address string) *net.TCPListener {
		listener, err := net.Listen(network, address)
		must.NoError(t, err)
		t.Cleanup(func() { _ = listener.Close() })
		return listener.(*net.TCPListener)
	}
	both := listen("tcp", ":80")
	listen("tcp6", ":81")
	listen("tcp4", "127.0.0.1:82")

	// A task has a port that its job does not declare.
	ofTask := listen("tcp4", ":83")
	file, err := ofTask.File()
	must.NoError(t, err)
	task := exec.CommandContext(t.Context(), "sleep", "600")
	task.Env, task.ExtraFiles = []string{"NOMAD_ALLOC_ID=ours"}, []*os.File{file}
	must.NoError(t, task.Start())
	t.Cleanup(func() { _ = task.Wait() })
	must.NoError(t, file.Close())
	must.NoError(t, ofTask.Close())

	w := watch(t, Config{CNIConfigDir: t.TempDir(), CNIPath: t.TempDir()})
	listeners := func(node *structs.Node) string { return fmt.Sprint(node.NodeResources.Listeners) }
	comm, err := os.ReadFile("/proc/self/comm")
	must.NoError(t, err)
	self := strings.TrimSpace(string(comm))
	must.Eq(t, "[{0.0.0.0 80 tcp "+self+"}]", listeners(w.Node()))

	udp, err := net.ListenPacket("udp", "192.0.2.1:53")
	must.NoError(t, err)
	defer udp.Close()
	must.NoError(t, both.Close())
	await(t, w, listeners, "[{192.0.2.1 53 udp "+self+"}]")
}
