package network

import (
	"encoding/json"
	"fmt"
	"io"
	"net"
	"net/netip"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/hashicorp/go-hclog"
	"github.com/shoenig/test/must"

	"github.com/berth-scheduler/berth/fingerprint"
	"github.com/berth-scheduler/berth/internal/testenv"
	structs "github.com/berth-scheduler/berth/nomad-structs"
)

// host is an isolated test's machine: a Manager over the real plugins.
type host struct {
	*Manager
	t *testing.T
	// bin comes before the real plugins on the path.
	bin, real string
	seen      []string // what must not be left in any rule
}

func newHost(t *testing.T, config fingerprint.Config) *host {
	testenv.Program(t, "iptables")
	testenv.Program(t, "nft")
	testenv.Program(t, "ip")
	testenv.Program(t, "nsenter")
	h := &host{t: t, bin: t.TempDir(), real: testenv.CNIPlugins(t)}
	config.StateDir, config.CNIConfigDir, config.CNIPath = t.TempDir(), t.TempDir(), h.bin+":"+h.real
	h.Manager = New(config, hclog.New(&hclog.LoggerOptions{Output: t.Output(), Level: hclog.Debug}))
	h.retryDelay = time.Millisecond
	return h
}

func (h *host) sh(script string) string {
	h.t.Helper()
	output, err := exec.Command("sh", "-ec", script).CombinedOutput()
	must.NoError(h.t, err, must.Sprintf("%s\n%s", script, output))
	return string(output)
}

const outside = "/run/netns/outside"

// addOutside connects another machine, and has the host drop what no rule forwards.
func (h *host) addOutside() {
	h.sh(`ip netns add outside
		ip link add uplink type veth peer eth0 netns outside
		ip addr add 192.0.2.1/24 dev uplink; ip addr add 2001:db8::1/64 dev uplink nodad; ip link set uplink up
		ip -n outside addr add 192.0.2.2/24 dev eth0; ip -n outside addr add 2001:db8::2/64 dev eth0 nodad
		ip -n outside link set eth0 up
		iptables -P FORWARD DROP; ip6tables -P FORWARD DROP`)
}

// define adds a network that masquerades and maps ports, with more plugins at its end.
func (h *host) define(name, subnet string, more ...string) {
	plugins := append([]string{
		fmt.Sprintf(`{"type": "bridge", "bridge": %q, "isGateway": true, "ipMasq": true, "dns": {"nameservers": ["10.0.0.53"]},
			"ipam": {"type": "host-local", "subnet": %q}}`, name, subnet),
		`{"type": "firewall", "backend": "iptables"}`,
		`{"type": "portmap", "capabilities": {"portMappings": true}}`,
	}, more...)
	h.write(name, fmt.Sprintf(`{"cniVersion": "1.0.0", "name": %q, "plugins": [%s]}`, name, strings.Join(plugins, ",")))
}

func (h *host) write(name, conflist string) {
	must.NoError(h.t, os.WriteFile(filepath.Join(h.config.CNIConfigDir, name+".conflist"), []byte(conflist), 0o600))
}

// install adds a shell script as a plugin.
func (h *host) install(name, script string) {
	must.NoError(h.t, os.WriteFile(filepath.Join(h.bin, name), []byte("#!/bin/sh\n"+script), 0o700))
}

// plan returns the attachment as the client would read it back from disk.
func (h *host) plan(alloc *structs.Allocation) *Attachment {
	h.t.Helper()
	a, err := h.Plan(alloc, interpolate)
	must.NoError(h.t, err)
	h.seen = append(h.seen, alloc.ID)
	h.t.Cleanup(func() { must.NoError(h.t, removeNamespace(a.NamespacePath)) })
	return saved(h.t, a)
}

func saved(t *testing.T, a *Attachment) *Attachment {
	encoded, err := json.Marshal(a)
	must.NoError(t, err)
	var decoded Attachment
	must.NoError(t, json.Unmarshal(encoded, &decoded))
	return &decoded
}

func (h *host) up(a *Attachment) []structs.AllocNetwork {
	h.t.Helper()
	statuses, err := h.Up(h.t.Context(), a)
	must.NoError(h.t, err)
	return statuses
}

func (h *host) rules() string {
	return h.sh("iptables-save; ip6tables-save; nft list table inet berth-berth 2>&1 || true")
}

func (h *host) leases() []string {
	return strings.Fields(h.sh("find /var/lib/cni " + h.config.StateDir + " -type f -name '[0-9f]*[.:]*' -not -path '*/allocs/*'"))
}

// mustBeClean fails if a lease, namespace, link or rule of any allocation is left.
func (h *host) mustBeClean() {
	h.t.Helper()
	must.SliceEmpty(h.t, h.leases())
	must.StrNotContains(h.t, h.sh("cat /proc/self/mounts"), h.config.StateDir)
	dirs, _ := os.ReadDir(filepath.Join(h.config.StateDir, "network", "allocs"))
	must.SliceEmpty(h.t, dirs)
	must.StrNotContains(h.t, h.sh("ip -o link"), ": veth")
	rules := h.rules()
	for _, trace := range append([]string{"/32", "/128", "CNI-DN-", "-j DNAT", "elements ="}, h.seen...) {
		must.StrNotContains(h.t, rules, trace)
	}
	must.Eq(h.t, "", ownChain.FindString(rules))
}

// inside calls f in a namespace, or on the host if path is empty. Sockets stay where they were made.
func inside(path string, f func() error) error {
	if path == "" {
		return f()
	}
	return inNamespace(path, f)
}

// serve answers TCP and UDP on a port with the caller's address.
func serve(t *testing.T, namespace string, port int) {
	for _, family := range []string{"4", "6"} {
		var listener net.Listener
		var packets net.PacketConn
		must.NoError(t, inside(namespace, func() (err error) {
			listener, err = net.Listen("tcp"+family, fmt.Sprint(":", port))
			if err == nil {
				packets, err = net.ListenPacket("udp"+family, fmt.Sprint(":", port))
			}
			return err
		}))
		t.Cleanup(func() { listener.Close(); packets.Close() })
		go func() {
			for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
				_, _ = conn.Read(make([]byte, 1))
				fmt.Fprint(conn, conn.RemoteAddr())
				conn.Close()
			}
		}()
		go func() {
			for _, from, err := packets.ReadFrom(make([]byte, 1)); err == nil; _, from, err = packets.ReadFrom(make([]byte, 1)) {
				_, _ = packets.WriteTo([]byte(from.String()), from)
			}
		}()
	}
}

// call returns the address under which a server saw a call from the namespace.
func call(t *testing.T, namespace, protocol, server string) string {
	t.Helper()
	var conn net.Conn
	must.NoError(t, inside(namespace, func() (err error) {
		conn, err = net.DialTimeout(protocol, server, 30*time.Second)
		return err
	}))
	defer conn.Close()
	must.NoError(t, conn.SetDeadline(time.Now().Add(30*time.Second)))
	_, err := conn.Write([]byte{0})
	must.NoError(t, err)
	answer := make([]byte, 100)
	n, err := io.ReadAtLeast(conn, answer, 1)
	must.NoError(t, err)
	return netip.MustParseAddrPort(string(answer[:n])).Addr().String()
}

// ownChain matches the names of the chains that plugins make for one container.
var ownChain = regexp.MustCompile(`CNI-[0-9a-f]{24}`)
