package network

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/netip"
	"os"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/shoenig/test/must"

	"github.com/berth-scheduler/berth/client/internal/network/firewall"
	"github.com/berth-scheduler/berth/client/internal/network/mirror"
	"github.com/berth-scheduler/berth/client/internal/network/reach"
	"github.com/berth-scheduler/berth/fingerprint"
	"github.com/berth-scheduler/berth/internal/resource/directory"
	"github.com/berth-scheduler/berth/internal/testenv"
	structs "github.com/berth-scheduler/berth/nomad-structs"
)

func prefixes(texts ...string) (all []netip.Prefix) {
	for _, text := range texts {
		all = append(all, netip.MustParsePrefix(text))
	}
	return all
}

// serviceHost is a node of a cluster network. The machine outside plays another, with the block 10.96.2.0/24.
type serviceHost struct {
	*host
	directory *mirror.Mirror
}

const web4, web6 = "198.18.0.1:80", "[fd00:be::1]:80"

var (
	virtualRanges = prefixes("198.18.0.0/16", "fd00:be::/112")
	webService    = &directory.Service{
		Namespace: "default", Name: "web", Virtual: []netip.Addr{netip.MustParseAddr("198.18.0.1"), netip.MustParseAddr("fd00:be::1")},
	}
)

func newServiceHost(t *testing.T) *serviceHost {
	h := &serviceHost{host: newHost(t, fingerprint.Config{}), directory: mirror.New()}
	h.addOutside()
	h.sh(`ip -n outside link set lo up; ip -n outside addr add 10.96.2.2/32 dev lo; ip -n outside route add 10.96.1.0/24 via 192.0.2.1
		ip route add 10.96.2.0/24 via 192.0.2.2`)
	h.begin()
	h.change(directory.Change{Complete: true, Settings: &directory.Settings{VirtualRanges: virtualRanges}})
	return h
}

// begin starts the Manager as the client does.
func (h *serviceHost) begin() {
	must.NoError(h.t, h.ResumeFirewall())
	h.directory.Subscribe("services", h.Balancing("here"))
	must.NoError(h.t, h.directory.CatchUp())
	must.NoError(h.t, h.Guard(firewall.Peers{}))
}

func (h *serviceHost) change(change directory.Change) {
	h.t.Helper()
	must.NoError(h.t, h.directory.Apply(&change))
}

func (h *serviceHost) put(instances ...*directory.Instance) {
	h.t.Helper()
	h.change(directory.Change{Put: directory.Entries{Services: []*directory.Service{webService}, Instances: instances}})
}

func (h *serviceHost) remove(instance *directory.Instance) {
	h.t.Helper()
	h.change(directory.Change{Removed: directory.Removals{Instances: []directory.InstanceKey{instance.Key()}}})
}

// start returns an allocation's attachment, and the instance of the service web that it would have on port 8080.
func (h *serviceHost) start(alloc *structs.Allocation) (*Attachment, *directory.Instance) {
	a := h.plan(alloc)
	instance := webInstance(a.ContainerID, "here")
	instance.Connect = alloc.Group().UsesConnect()
	for _, address := range h.up(a)[0].Addresses {
		instance.Own = append(instance.Own, netip.AddrPortFrom(address.Addr(), 8080))
	}
	return a, instance
}

func webInstance(id, node string, own ...string) *directory.Instance {
	instance := &directory.Instance{
		ID: id, AllocID: id, NodeID: node, Namespace: "default", Service: "web", Datacenter: node, Status: structs.ServicePassing, Weight: 1,
	}
	for _, text := range own {
		instance.Own = append(instance.Own, netip.MustParseAddrPort(text))
	}
	return instance
}

func critical(instance *directory.Instance) *directory.Instance {
	changed := *instance
	changed.Status = structs.ServiceCritical
	return &changed
}

// answerAs answers each byte that comes by TCP or UDP with a name.
func answerAs(t *testing.T, name, namespace, address string) {
	var listener net.Listener
	var packets net.PacketConn
	must.NoError(t, inside(namespace, func() (err error) {
		listener, err = net.Listen("tcp", address)
		if err == nil {
			packets, err = net.ListenPacket("udp", address)
		}
		return err
	}))
	t.Cleanup(func() { listener.Close(); packets.Close() })
	go func() {
		for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
			go func() {
				defer conn.Close()
				for _, err := conn.Read(make([]byte, 1)); err == nil; _, err = conn.Read(make([]byte, 1)) {
					fmt.Fprintln(conn, name)
				}
			}()
		}
	}()
	go func() {
		for _, from, err := packets.ReadFrom(make([]byte, 1)); err == nil; _, from, err = packets.ReadFrom(make([]byte, 1)) {
			_, _ = packets.WriteTo([]byte(name+"\n"), from)
		}
	}()
}

const refused = "refused"

func dialFrom(t *testing.T, namespace, protocol, server string) (net.Conn, error) {
	ctx, cancel := context.WithTimeout(t.Context(), 20*time.Second)
	defer cancel()
	return reach.DialFrom(ctx, namespace, protocol, netip.MustParseAddrPort(server))
}

func askOn(conn net.Conn) (string, error) { return askWithin(conn, 20*time.Second) }

func askWithin(conn net.Conn, limit time.Duration) (string, error) {
	_ = conn.SetDeadline(time.Now().Add(limit))
	if _, err := conn.Write([]byte{0}); err != nil {
		return "", err
	}
	name, err := bufio.NewReader(conn).ReadString('\n')
	return strings.TrimSpace(name), err
}

// who returns the name that answers a new connection, or refused.
func who(t *testing.T, namespace, protocol, server string) (name string) {
	t.Helper()
	conn, err := dialFrom(t, namespace, protocol, server)
	if err == nil {
		defer conn.Close()
		name, err = askOn(conn)
	}
	// A datagram that its own namespace refuses is not sent at all.
	if errors.Is(err, syscall.ECONNREFUSED) || protocol == "udp" && errors.Is(err, syscall.EPERM) {
		return refused
	}
	must.NoError(t, err)
	return name
}

func (h *serviceHost) mustAllGet(name string, callers []string, servers ...string) {
	h.t.Helper()
	for _, caller := range callers {
		for _, server := range servers {
			for _, protocol := range []string{"tcp", "udp"} {
				must.Eq(h.t, name, who(h.t, caller, protocol, server), must.Sprint(protocol, " ", server, " from ", caller))
			}
		}
	}
}

func (h *serviceHost) useClusterNetwork() {
	_, err := h.ChangeLayout(Layout{Subnets: prefixes("10.96.1.0/24", "fd00:96:0:1::/64"), Cluster: prefixes("10.96.0.0/16", "fd00:96::/56")})
	must.NoError(h.t, err)
}

// mustRestore checks that nft can read what it lists, or an operator's saved ruleset would be lost.
func (h *serviceHost) mustRestore(namespace string) {
	h.t.Helper()
	if namespace == "" {
		namespace = fmt.Sprintf("/proc/%d/ns/net", os.Getpid())
	}
	h.sh("nsenter --net=" + namespace + " nft list ruleset inet | unshare -n nft -f -")
}

func TestVirtualAddress(t *testing.T) {
	t.Parallel()
	if !testenv.Isolate(t) {
		return
	}
	h := newServiceHost(t)
	h.useClusterNetwork()
	h.sh("echo 0 >/proc/sys/net/ipv4/icmp_ratelimit; echo 0 >/proc/sys/net/ipv6/icmp/ratelimit")
	a, first := h.start(allocation("bridge"))
	b, second := h.start(allocation("bridge"))
	answerAs(t, "a", a.NamespacePath, ":8080")
	answerAs(t, "b", b.NamespacePath, ":8080")
	callers := []string{"", a.NamespacePath, b.NamespacePath}
	h.mustAllGet(refused, callers, web4, web6)

	h.put(first, critical(second))
	for _, setting := range []string{"0", "1"} {
		h.sh("for f in /proc/sys/net/bridge/bridge-nf-call-ip*tables; do [ ! -e $f ] || echo " + setting + " >$f; done")
		h.mustAllGet("a", callers, web4, web6, "198.18.0.1:53")
	}
	h.mustRestore("")
	h.sh("ip -n outside route add 198.18.0.0/16 via 192.0.2.1")
	must.Eq(t, refused, who(t, outside, "tcp", web4))

	// Five slots, so that some draws miss. The bounds are six standard deviations wide.
	heavy := *second
	heavy.Weight = 4
	h.put(&heavy)
	counts := map[string]int{}
	for range 1000 {
		counts[who(t, b.NamespacePath, "tcp", web4)]++
	}
	must.Between(t, 124, counts["a"], 276)
	must.Eq(t, 1000, counts["a"]+counts["b"])

	remote := webInstance("remote", "there", "10.96.2.2:8080")
	answerAs(t, "remote", outside, "10.96.2.2:8080")
	h.put(critical(first), critical(second), remote)
	h.mustAllGet("remote", callers, web4)
	h.mustAllGet(refused, callers, web6)

	onHost := webInstance("host", "here")
	onHost.Mapped = []netip.AddrPort{netip.MustParseAddrPort("127.0.0.1:25000")}
	answerAs(t, "host", "", "127.0.0.1:25000")
	h.put(critical(remote), onHost)
	h.mustAllGet("host", callers, web4)

	layout := h.Layout()
	h.Manager = New(h.config, h.log)
	h.RestoreLayout(layout)
	h.begin()
	h.mustAllGet("host", callers, web4)
	h.repairFirewall()
	h.sh("nft flush map inet berth-berth virtual_slots_v4")
	h.await(func() bool { return who(t, a.NamespacePath, "tcp", web4) == "host" })
}

func TestInstanceKeepsItsFlowsUntilItIsGone(t *testing.T) {
	t.Parallel()
	if !testenv.Isolate(t) {
		return
	}
	h := newServiceHost(t)
	h.background(h.RunServices)
	h.define("a", "10.1.0.0/24")
	bridged, _ := h.start(allocation("bridge"))
	other, _ := h.start(allocation("cni/a"))
	var instances []*directory.Instance
	for i, name := range []string{"stopping", "critical", "gone", "last"} {
		instance := webInstance(name, "here")
		instance.Mapped = []netip.AddrPort{netip.AddrPortFrom(netip.MustParseAddr("192.0.2.1"), uint16(9000+i))}
		answerAs(t, name, "", instance.Mapped[0].String())
		instances = append(instances, instance)
	}
	h.in(other, "ip route add default via 10.1.0.1")
	must.NoError(t, h.Remap(t.Context(), other))
	instances[0].ShutdownDelay = time.Hour
	flows := map[string][]net.Conn{}
	for _, instance := range instances[:3] {
		h.put(instance)
		for _, caller := range []*Attachment{bridged, other} {
			for _, protocol := range []string{"tcp", "udp"} {
				conn, err := dialFrom(t, caller.NamespacePath, protocol, web4)
				must.NoError(t, err)
				defer conn.Close()
				_, err = askOn(conn)
				must.NoError(t, err)
				flows[instance.ID] = append(flows[instance.ID], conn)
			}
		}
		h.put(critical(instance))
	}
	answers := func(id string) (names []string) {
		for _, conn := range flows[id] {
			name, err := askOn(conn)
			must.NoError(t, err)
			names = append(names, name)
		}
		return names
	}
	h.put(instances[3])
	h.remove(instances[0])
	h.remove(instances[2])
	for _, i := range []int{1, 3} {
		// A sweep may take a flow between a question and its answer.
		h.await(func() bool {
			name, _ := askWithin(flows["gone"][i], time.Second)
			return name == "last"
		})
		flows["gone"][i] = nil
	}
	flows["gone"] = slices.DeleteFunc(flows["gone"], func(c net.Conn) bool { return c == nil })
	must.Eq(t, []string{"gone", "gone"}, answers("gone"), must.Sprint("TCP connections stay"))
	for _, id := range []string{"stopping", "critical"} {
		must.Eq(t, slices.Repeat([]string{id}, 4), answers(id))
	}
}

func TestVirtualAddressFromAMacvlan(t *testing.T) {
	t.Parallel()
	if !testenv.Isolate(t) {
		return
	}
	h := newServiceHost(t)
	h.write("lan", `{"cniVersion": "1.0.0", "name": "lan", "plugins": [{"type": "macvlan", "master": "uplink", "ipam": {"type": "host-local",
		"ranges": [[{"subnet": "192.0.2.0/24", "rangeStart": "192.0.2.50"}], [{"subnet": "2001:db8::/64", "rangeStart": "2001:db8::50"}]]}}]}`)
	a, own := h.start(allocation("cni/lan"))
	callers := []string{a.NamespacePath}
	h.mustAllGet(refused, callers, web4, web6)

	answerAs(t, "remote", outside, ":25000")
	remote := webInstance("remote", "there", "172.26.64.2:8080")
	remote.OwnIsLocal = true
	remote.Mapped = []netip.AddrPort{netip.MustParseAddrPort("192.0.2.2:25000"), netip.MustParseAddrPort("[2001:db8::2]:25000")}
	h.put(remote)
	h.mustAllGet("remote", callers, web4, web6)
	h.mustRestore(a.NamespacePath)

	answerAs(t, "own", a.NamespacePath, ":8080")
	h.put(critical(remote), own)
	h.mustAllGet("own", callers, web4, web6)
	must.NoError(t, h.Down(t.Context(), a))
}

func withSidecar(alloc *structs.Allocation, port string, proxy structs.ConsulProxy) *structs.Allocation {
	group := alloc.Group()
	group.Services = append(group.Services, &structs.Service{
		Name: "web", PortLabel: port, Connect: &structs.ConsulConnect{SidecarService: &structs.ConsulSidecarService{Proxy: &proxy}},
	})
	return alloc
}

func TestConnect(t *testing.T) {
	t.Parallel()
	if !testenv.Isolate(t) {
		return
	}
	h := newServiceHost(t)
	h.useClusterNetwork()
	const upstream, inThere, elsewhere = "127.0.0.1:7000", "127.0.0.9:7001", "127.0.0.1:7002"
	upstreams := []*structs.ConsulUpstream{
		{DestinationName: "Web", LocalBindPort: 7000},
		{DestinationName: "web", LocalBindPort: 7001, LocalBindAddress: "127.0.0.9", Datacenter: "there"},
		{DestinationName: "web", LocalBindPort: 7002, DestinationNamespace: "other"},
	}
	caller, _ := h.start(withSidecar(allocation("bridge"), "", structs.ConsulProxy{Upstreams: upstreams}))
	get := func(a *Attachment, server string) string { t.Helper(); return who(t, a.NamespacePath, "tcp", server) }
	must.Eq(t, refused, get(caller, upstream))

	proxy := structs.ConsulProxy{LocalServiceAddress: "127.0.0.2", LocalServicePort: 9001, Upstreams: upstreams}
	server, local := h.start(withSidecar(withPort(allocation("bridge"), 25000, "192.0.2.1"), "http", proxy))
	answerAs(t, "local", server.NamespacePath, "127.0.0.2:9001")
	h.put(local)
	for _, setting := range []string{"0", "1"} {
		h.sh("for f in /proc/sys/net/bridge/bridge-nf-call-ip*tables; do [ ! -e $f ] || echo " + setting + " >$f; done")
		for _, a := range []*Attachment{caller, server} {
			must.Eq(t, []string{"local", "local", refused, refused, refused},
				[]string{get(a, upstream), get(a, web4), get(a, web6), get(a, inThere), get(a, elsewhere)})
		}
	}
	// The host calls from the address of its way to the virtual one, and is a caller all the same.
	h.sh("ip route replace 198.18.0.0/16 via 192.0.2.2")
	must.Eq(t, []string{"local", "local"}, []string{who(t, "", "tcp", web4), who(t, "", "tcp", "192.0.2.1:25000")})
	must.Eq(t, refused, who(t, outside, "tcp", "192.0.2.1:25000"))
	h.mustRestore("")
	h.mustRestore(server.NamespacePath)

	// A neighbour that routes loopback to the server gets nothing.
	h.in(caller, "ip route add 127.0.0.2/32 via "+local.Own[0].Addr().String()+" table local")
	mustNotReach(t, caller.NamespacePath, "127.0.0.2:9001")

	// Other nodes are used, and admitted, only while the way there is encrypted.
	answerAs(t, "remote", outside, "10.96.2.2:8080")
	h.put(webInstance("remote", "there", "10.96.2.2:8080"))
	h.sh("ip -n outside route replace 10.96.1.0/24 via 192.0.2.1 src 10.96.2.2")
	must.Eq(t, []string{refused, refused}, []string{get(caller, inThere), who(t, outside, "tcp", local.Own[0].String())})
	notices := make(chan []string, 1)
	stop := h.Watch(caller, TasksMay, func(c Condition) {
		if len(c.Notices) > 0 {
			notices <- c.Notices
		}
	})
	must.StrContains(t, strings.Join(<-notices, ""), `set backend = "wireguard"`)
	stop()
	h.change(directory.Change{Settings: &directory.Settings{VirtualRanges: virtualRanges, Encrypted: true}})
	must.Eq(t, []string{"remote", "local"}, []string{get(caller, inThere), who(t, outside, "tcp", local.Own[0].String())})
	must.Eq(t, refused, who(t, outside, "tcp", "192.0.2.1:25000"))

	layout := h.Layout()
	h.Manager = New(h.config, h.log)
	h.RestoreLayout(layout)
	h.begin()
	must.Eq(t, "remote", get(caller, inThere))
	h.repairFirewall()
	h.in(caller, "nft flush ruleset")
	h.await(func() bool { return get(caller, inThere) == "remote" })
}

// tellCallers serves HTTP, and names each caller in a header.
func tellCallers(t *testing.T, namespace, address string) *http.Server {
	var listener net.Listener
	must.NoError(t, inside(namespace, func() (err error) {
		listener, err = net.Listen("tcp", address)
		return err
	}))
	server := &http.Server{Handler: http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Caller", netip.MustParseAddrPort(r.RemoteAddr).Addr().String())
	})}
	go func() { _ = server.Serve(listener) }()
	return server
}

func TestConnectServerSeesLoopbackAndExposesOnlyItsPaths(t *testing.T) {
	t.Parallel()
	if !testenv.Isolate(t) {
		return
	}
	h := newServiceHost(t)
	h.define("a", "10.1.0.0/24")
	expose := &structs.ConsulExposeConfig{Paths: []*structs.ConsulExposePath{{Path: "/metrics", LocalPathPort: 9001, ListenerPort: "http"}}}
	get := func(namespace, server, path string) string {
		conn, err := dialFrom(t, namespace, "tcp", server)
		must.NoError(t, err)
		defer conn.Close()
		fmt.Fprintf(conn, "GET %s HTTP/1.0\r\n\r\n", path)
		answer, err := http.ReadResponse(bufio.NewReader(conn), nil)
		must.NoError(t, err)
		defer answer.Body.Close()
		return fmt.Sprint(answer.StatusCode, " ", answer.Header.Get("Caller"))
	}
	for _, mode := range []string{"bridge", "cni/a"} {
		a, instance := h.start(withSidecar(withPort(allocation(mode), 25000, "192.0.2.1"), "9001", structs.ConsulProxy{Expose: expose}))
		h.mustRestore(a.NamespacePath)
		neighbour, theirs := h.start(allocation(mode))
		own := instance.Own[0].Addr().String() + ":9001"
		server := &http.Server{}
		for _, c := range [][2]string{{own, theirs.Own[0].Addr().String()}, {":9001", "127.0.0.1"}, {"127.0.0.1:9001", "127.0.0.1"}} {
			must.NoError(t, server.Close())
			server = tellCallers(t, a.NamespacePath, c[0])
			must.Eq(t, "200 "+c[1], get(neighbour.NamespacePath, own, "/"))
		}
		must.Eq(t, "200 127.0.0.1", get(outside, "192.0.2.1:25000", "/metrics?all"))
		for _, path := range []string{"/", "/metrics/../admin", "/metrics/x"} {
			must.Eq(t, "404 ", get(outside, "192.0.2.1:25000", path))
		}
		must.NoError(t, server.Close())
		must.NoError(t, h.Down(t.Context(), a))
	}
	must.MapEmpty(t, h.exposed.servers)
}
