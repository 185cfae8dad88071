//go:build linux

package bench

import (
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/shoenig/test/must"
	"golang.zx2c4.com/wireguard/wgctrl"
	"golang.zx2c4.com/wireguard/wgctrl/wgtypes"

	"github.com/berth-scheduler/berth/bench/internal/rig"
	"github.com/berth-scheduler/berth/internal/testenv"
	structs "github.com/berth-scheduler/berth/nomad-structs"
)

// BenchmarkTunnel sends one TCP stream between allocations on two nodes, and in turns with
// that between the same two hosts through plain wireguard-go, which passes no bridge.
func BenchmarkTunnel(b *testing.B) {
	testenv.Root(b)
	linkTunnelHosts(b)
	c := &cluster{b: b}
	ownEnds, own := c.startTunnelNodes()
	plain := c.startPlainWireGuard()

	var berths, plains, shares []float64
	for range 15 {
		through := timeStream(b, ownEnds[0], ownEnds[1], own)
		baseline := timeStream(b, "/run/netns/host1", "/run/netns/host2", plain)
		berths, plains, shares = append(berths, through), append(plains, baseline), append(shares, 100*through/baseline)
	}
	report(b, map[string]float64{"Gbit/s": rig.Median(berths), "Gbit/s-plain": rig.Median(plains), "%-of-plain": rig.Median(shares)})
}

func runScript(b *testing.B, script string) {
	output, err := exec.Command("sh", "-ec", script).CombinedOutput()
	must.NoError(b, err, must.Sprintf("%s\n%s", script, output))
}

// linkTunnelHosts makes host1 and host2 at 192.0.2.1 and 192.0.2.2, and gives this namespace 192.0.2.9 on their link.
func linkTunnelHosts(b *testing.B) {
	must.NoError(b, privateNetwork())
	must.NoError(b, syscall.Mount("tmpfs", "/run", "tmpfs", 0, ""))
	b.Cleanup(func() { must.NoError(b, syscall.Unmount("/run", syscall.MNT_DETACH)) })
	runScript(b, `ip link add lan up type bridge; ip address add 192.0.2.9/24 dev lan
		for i in 1 2; do
			ip netns add host$i; ip link add to$i up master lan type veth peer name eth0 netns host$i
			ip -n host$i address add 192.0.2.$i/24 dev eth0; ip -n host$i link set eth0 up; ip -n host$i link set lo up
		done`)
	b.Cleanup(func() { runScript(b, "ip link del to1; ip link del to2; ip link del lan") })
}

// startTunnelNodes returns the namespaces of an allocation on each host, and the second one's address.
func (c *cluster) startTunnelNodes() (namespaces []string, address string) {
	b := c.b
	spawn(b, berth, "agent", "-config", writeFile(b, fmt.Appendf(nil, `data_dir = %q
		insecure = true
		addresses { rpc = "192.0.2.9" }
		advertise { rpc = "192.0.2.9" }
		server {
		  enabled          = true
		  bootstrap_expect = 1
		  cluster_network { cidrs = ["10.96.0.0/16"] }
		}`, b.TempDir())))
	dataDirs := map[string]string{}
	for _, host := range []string{"host1", "host2"} {
		dataDirs[host] = b.TempDir()
		spawn(b, "nsenter", "--net=/run/netns/"+host, berth, "agent", "-config", writeFile(b, fmt.Appendf(nil, `data_dir = %q
			name = %q
			client {
			  enabled           = true
			  servers           = ["192.0.2.9"]
			  network_interface = "eth0"
			  cni_path          = %q
			}
			plugin "raw_exec" { config { enabled = true } }`, dataDirs[host], host, testenv.CNIPlugins(b))))
	}
	c.until(func() bool { return c.try(http.MethodGet, "/v1/jobs", nil, nil) == nil })
	for _, host := range []string{"host1", "host2"} {
		job := jobOf(host, 1)
		job.Constraints = []*structs.Constraint{{LTarget: "${node.unique.name}", Operand: "=", RTarget: host}}
		job.TaskGroups[0].Networks = []*structs.NetworkResource{{Mode: structs.NetworkModeBridge}}
		c.run(running, job)
		var allocs []struct {
			ID            string
			NetworkStatus struct{ Address string }
			Released      bool
		}
		c.call(http.MethodGet, "/v1/job/"+host+"/allocations", nil, &allocs)
		alloc := &allocs[0]
		c.call(http.MethodGet, "/v1/allocation/"+alloc.ID, nil, alloc)
		namespaces = append(namespaces, filepath.Join(dataDirs[host], "client", "network", "allocs", alloc.ID, "netns"))
		address = alloc.NetworkStatus.Address
		b.Cleanup(func() {
			c.call(http.MethodDelete, "/v1/job/"+host, nil, nil)
			c.until(func() bool {
				return c.try(http.MethodGet, "/v1/allocation/"+alloc.ID, nil, alloc) == nil && alloc.Released
			})
		})
	}
	return namespaces, address
}

// startPlainWireGuard joins the hosts with the library's own program, at the same MTU, and returns the second one's address.
func (c *cluster) startPlainWireGuard() string {
	b := c.b
	program := filepath.Join(b.TempDir(), "wireguard-go")
	runScript(b, "go build -o "+program+" golang.zx2c4.com/wireguard")
	control, err := wgctrl.New()
	must.NoError(b, err)
	defer control.Close()
	var keys [3]wgtypes.Key
	for i := range keys {
		keys[i], err = wgtypes.GeneratePrivateKey()
		must.NoError(b, err)
	}
	for own, other := range map[int]int{1: 2, 2: 1} {
		// Berth's process has a session of its own too, by which Linux shares out the processors.
		spawn(b, "setsid", "nsenter", fmt.Sprint("--net=/run/netns/host", own), program, "-f", fmt.Sprint("plain", own))
		config := wgtypes.Config{PrivateKey: &keys[own], ListenPort: new(51820), Peers: []wgtypes.PeerConfig{{
			PublicKey: keys[other].PublicKey(), Endpoint: &net.UDPAddr{IP: net.IPv4(192, 0, 2, byte(other)), Port: 51820},
			AllowedIPs: []net.IPNet{{IP: net.IP{198, 51, 100, byte(other)}, Mask: net.CIDRMask(32, 32)}},
		}}}
		c.until(func() bool { return control.ConfigureDevice(fmt.Sprint("plain", own), config) == nil })
		runScript(b, strings.ReplaceAll("ip -n host# address add 198.51.100.#/24 dev plain#; ip -n host# link set plain# up mtu 1440", "#", fmt.Sprint(own)))
	}
	return "198.51.100.2"
}

// timeStream returns the Gbit/s that one connection carries in a second.
func timeStream(b *testing.B, from, to, address string) float64 {
	listener := listenIn(b, to, ":0")
	defer listener.Close()
	var sender *net.TCPConn
	must.NoError(b, inside(b, from, func() (err error) {
		sender, err = net.DialTCP("tcp4", nil, &net.TCPAddr{IP: net.ParseIP(address), Port: listener.Addr().(*net.TCPAddr).Port})
		return err
	}))
	defer sender.Close()
	must.NoError(b, sender.SetLinger(0)) // What is still queued must not share the next turn.
	receiver, err := listener.Accept()
	must.NoError(b, err)
	defer receiver.Close()
	go func() {
		for block := make([]byte, 128<<10); ; {
			if _, err := sender.Write(block); err != nil {
				return
			}
		}
	}()
	must.NoError(b, receiver.SetReadDeadline(time.Now().Add(time.Second)))
	// The wrappers keep Copy to the large buffer.
	received, err := io.CopyBuffer(struct{ io.Writer }{io.Discard}, struct{ io.Reader }{receiver}, make([]byte, 128<<10))
	must.ErrorIs(b, err, os.ErrDeadlineExceeded)
	return float64(received) * 8 / 1e9
}
