package fingerprint

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/hashicorp/go-hclog"
	"github.com/shoenig/test/must"

	"github.com/berth-scheduler/berth/internal/resource/cni"
	"github.com/berth-scheduler/berth/internal/testenv"
	structs "github.com/berth-scheduler/berth/nomad-structs"
)

func sh(t *testing.T, script string) {
	t.Helper()
	testenv.Program(t, "ip")
	output, err := exec.Command("sh", "-ec", script).CombinedOutput()
	must.NoError(t, err, must.Sprintf("%s\n%s", script, output))
}

func watch(t *testing.T, config Config) *Watcher {
	w, err := New(config, hclog.NewNullLogger(), Allocations{Owns: func(id string) bool { return id == "ours" }})
	must.NoError(t, err)
	ctx, cancel := context.WithCancel(t.Context())
	var running sync.WaitGroup
	running.Go(func() { w.Run(ctx) })
	t.Cleanup(func() { cancel(); running.Wait() })
	return w
}

// await follows Changed until the node's description contains want.
func await(t *testing.T, w *Watcher, describe func(*structs.Node) string, want string) {
	t.Helper()
	start := time.Now()
	for !strings.Contains(describe(w.Node()), want) {
		select {
		case <-w.Changed():
		case <-time.After(time.Minute):
			t.Fatalf("want %q, have %q", want, describe(w.Node()))
		}
	}
	t.Logf("%s after %s", want, time.Since(start).Round(time.Millisecond))
}

func stateOf(mode string) func(*structs.Node) string {
	return func(node *structs.Node) string {
		switch network := node.Network(mode); {
		case network == nil:
			return fmt.Sprint("absent ", node.NetworkFaults)
		case network.Problem != "":
			return network.Problem
		case network.AddressCapacity == nil:
			return "ready without a limit"
		default:
			return fmt.Sprintf("ready with %d addresses", *network.AddressCapacity)
		}
	}
}

func hostAddresses(node *structs.Node) string {
	var all []string
	for _, device := range node.NodeResources.NodeNetworks {
		for _, address := range device.Addresses {
			all = append(all, fmt.Sprint(address.Alias, "=", address.Address))
		}
	}
	return fmt.Sprint(all)
}

func TestNetworkFollowsFilesPluginsAndLeases(t *testing.T) {
	if !testenv.Isolate(t) {
		return
	}
	testenv.Program(t, "iptables")
	plugins, bin, dir := testenv.CNIPlugins(t), t.TempDir(), filepath.Join(t.TempDir(), "config")
	w := watch(t, Config{StateDir: t.TempDir(), CNIConfigDir: dir, CNIPath: bin + ":" + plugins})
	await(t, w, stateOf("bridge"), "ready with 4093 addresses")
	must.MapContainsKey(t, w.Node().Attributes, "plugins.cni.version.host-local")

	conflist := func(version, ipam string) string {
		return fmt.Sprintf(`echo '{"cniVersion": %q, "name": "a", "plugins": [{"type": "own", "ipam": {%s}}]}' > a.conflist`, version, ipam)
	}
	const small, leases = `"type": "host-local", "subnet": "10.1.0.0/29"`, "/var/lib/cni/networks/a"
	for _, step := range [][2]string{
		{"echo '{' > a.conflist", "absent [{" + dir + "/a.conflist line 1 is not valid JSON"},
		{conflist("1.0.0", small), `missing CNI plugin "own" in ` + bin},
		{"install -m 644 " + plugins + "/ptp " + bin + "/own", "own does not run (it is not executable)"},
		{"chmod +x " + bin + "/own", "ready with 5 addresses"},
		{"mkdir -p " + leases + "; cd " + leases + `; printf 'ours\r\neth0' > 10.1.0.2; printf 'theirs\r\neth0' > 10.1.0.3`, "ready with 4 addresses"},
		{"touch " + leases + "/10.1.0.4", "ready with 3 addresses"},
		{"rm " + leases + "/10.1.0.[34]", "ready with 5 addresses"},
		{conflist("0.9.9", small), `CNI spec version 0.9.9 is not supported by plugins "own", "host-local"`},
		{conflist("1.0.0", `"type": "host-local", "subnet": "10.1.0.1/29"`), "write 10.1.0.0/29"},
		{conflist("1.0.0", `"type": "static"`), "ready without a limit"},
		{"printf '#!/bin/sh\\nexec sleep 600' > new; chmod +x new; mv new " + bin + "/own", "did not answer in time"},
		{"rm a.conflist", "absent []"},
	} {
		sh(t, "mkdir -p "+dir+"; cd "+dir+"; "+step[0])
		await(t, w, stateOf("cni/a"), step[1])
		await(t, w, stateOf("bridge"), "ready")
	}
}

func TestNetworksSayWhetherPoolsCanAndMustServeThem(t *testing.T) {
	const ips = `"capabilities": {"ips": true}, `
	dir := t.TempDir()
	for _, c := range []struct {
		plugin       string
		takes, needs bool
	}{
		{`"ipam": {"type": "host-local", "subnet": "10.1.0.0/24"}`, false, false},
		{ips + `"ipam": {"type": "static"}`, true, true},
		{ips + `"ipam": {"type": "static", "addresses": [{"address": "10.1.0.2/24"}]}`, true, false},
		{`"capabilities": {"ips": false}, "ipam": {"type": "static", "addresses": []}`, false, true},
	} {
		must.NoError(t, os.WriteFile(dir+"/a.conf", []byte(`{"name": "a", "type": "ptp", `+c.plugin+`}`), 0o600))
		network := watch(t, Config{CNIConfigDir: dir, CNIPath: dir}).Node().Network("cni/a")
		must.Eq(t, [2]bool{c.takes, c.needs}, [2]bool{network.TakesAddresses, network.NeedsAddresses}, must.Sprint(c.plugin))
	}
}

func TestBridgeFollowsTheClient(t *testing.T) {
	if !testenv.Isolate(t) {
		return
	}
	testenv.Program(t, "iptables")
	sh(t, "ip link add berth.vx up type bridge; ip addr add 10.96.1.1/32 dev berth.vx; ip link add one up type bridge; ip addr add 10.96.2.9/24 dev one")
	w := watch(t, Config{StateDir: t.TempDir(), CNIConfigDir: t.TempDir(), CNIPath: testenv.CNIPlugins(t)})
	must.Eq(t, "[172.26.64.0/20]", fmt.Sprint(w.Node().Network("bridge").Subnets))
	for _, c := range []struct{ subnet, problem, want string }{
		{"10.96.1.0/24", "", "ready with 253 addresses"},
		{"10.96.1.0/24", "no tunnel", "no tunnel"},
		{"10.96.2.0/24", "", "interface one already has an address in 10.96.2.0/24: remove it, or change cluster_network"},
		{"", "", "ready with 0 addresses"},
	} {
		w.SetBridge(cni.ParseSubnets(c.subnet), c.problem)
		must.Eq(t, c.want, stateOf("bridge")(w.Node()))
		must.Eq(t, "["+c.subnet+"]", fmt.Sprint(w.Node().Network("bridge").Subnets))
	}
}

func TestBridgeNeedsTwoPluginsAndNoProgram(t *testing.T) {
	if !testenv.Isolate(t) {
		return
	}
	plugins, bin := t.TempDir(), t.TempDir()
	for _, name := range []string{"bridge", "host-local"} {
		must.NoError(t, os.Symlink(filepath.Join(testenv.CNIPlugins(t), name), filepath.Join(plugins, name)))
	}
	t.Setenv("PATH", bin)
	w := watch(t, Config{StateDir: t.TempDir(), CNIConfigDir: t.TempDir(), CNIPath: plugins})
	await(t, w, stateOf("bridge"), "ready")
}

func TestHostNetworksFollowInterfaces(t *testing.T) {
	if !testenv.Isolate(t) {
		return
	}
	testenv.Program(t, "iptables")
	config := Config{CNIConfigDir: t.TempDir(), CNIPath: testenv.CNIPlugins(t), HostNetworks: []HostNetwork{{Name: "private", CIDR: "10.0.0.0/8"}}}
	w := watch(t, config)
	await(t, w, hostAddresses, "[default=127.0.0.1 default=::1]")
	sh(t, `ip link add one type veth peer two; ip addr add 192.0.2.1/24 dev one; ip addr add 2001:db8::1/64 dev one nodad; ip link set one up`)
	await(t, w, hostAddresses, "[default=192.0.2.1 default=2001:db8::1]")
	sh(t, `ip addr add 10.0.0.1/24 dev two; ip link set two up; ip route add default via 10.0.0.254`)
	await(t, w, hostAddresses, "[default=10.0.0.1 private=10.0.0.1]")
	must.Eq(t, "10.0.0.1", w.Node().Attributes["unique.network.ip-address"])

	config.NetworkInterface = `{{ GetAllInterfaces | include "network" "192.0.2.0/24" | attr "name" }}`
	config.PreferredAddressFamily = "ipv6"
	await(t, watch(t, config), hostAddresses, "[default=2001:db8::1 default=192.0.2.1 private=10.0.0.1]")
	config.NetworkInterface = "three"
	_, err := New(config, hclog.NewNullLogger(), Allocations{})
	must.ErrorContains(t, err, `network_interface "three" is missing`)

	sh(t, "ip addr add 172.26.64.1/20 dev one")
	await(t, w, stateOf("bridge"), "interface one already has an address in 172.26.64.0/20")
}

func TestAllocationsDoNotChangeTheNode(t *testing.T) {
	if !testenv.Isolate(t) {
		return
	}
	config := Config{
		StateDir: t.TempDir(), AllocDir: "/run/alloc", CNIConfigDir: t.TempDir(), CNIPath: testenv.CNIPlugins(t),
		HostNetworks: []HostNetwork{{Name: "private", CIDR: "10.0.0.0/8"}},
	}.WithDefaults()
	must.NoError(t, os.WriteFile(config.CNIConfigDir+"/a.conf", []byte(`{"name": "a", "type": "bridge", "isGateway": true}`), 0o600))
	w := watch(t, config)
	before := w.Node()
	must.DirNotExists(t, config.AllocDir)
	must.DirNotExists(t, config.StateDir+"/network")

	sh(t, `ip link add berth up type bridge; ip addr add 172.26.64.1/20 dev berth
		ip link add cni0 up type bridge; ip addr add 10.1.0.1/24 dev cni0
		ip link add veth0123abcd up type veth peer eth0; ip addr add 10.2.0.1/32 dev veth0123abcd
		mkdir /run/alloc; head -c 20000000 /dev/zero > /run/alloc/data; ln /run/alloc/data /run/alloc/again
		cd `+config.StateDir+`; mkdir -p network/leases/berth; echo ours > network/leases/berth/172.26.64.2`)
	restarted := watch(t, config).Node().NodeResources
	restarted.Cpu = before.NodeResources.Cpu // On some hosts only the current speed can be read.
	must.Eq(t, before.NodeResources, restarted)
}

func TestWithoutPrivilegeOnlyHostModeIsReady(t *testing.T) {
	if os.Getenv("BERTH_TEST_UNPRIVILEGED") != "" {
		node := watch(t, Config{CNIConfigDir: t.TempDir()}).Node()
		must.Eq(t, "", node.Network("host").Problem)
		must.StrContains(t, node.Network("bridge").Problem, "needs root")
		must.StrContains(t, node.Network("none").Problem, "needs root")
		return
	}
	if !testenv.Isolate(t) {
		return
	}
	// The root of a user namespace has no power over a network made outside it.
	unshare := testenv.Program(t, "unshare")
	if exec.Command(unshare, "-r", "true").Run() != nil {
		testenv.Missing(t, "user namespaces")
	}
	cmd := exec.Command(unshare, "-r", os.Args[0], "-test.run=^"+t.Name()+"$")
	cmd.Env = append(os.Environ(), "BERTH_TEST_UNPRIVILEGED=1")
	output, err := cmd.CombinedOutput()
	must.NoError(t, err, must.Sprint(string(output)))
}
