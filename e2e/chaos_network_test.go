package e2e

import (
	"fmt"
	"net"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"time"

	"github.com/shoenig/test/must"
)

// chaosPort is where the tasks without a port of their own listen.
const chaosPort = 8080

// networkFaults strike a client's host, where the client has to repair them or wait for their end.
var networkFaults = []clientFault{
	{"delete the bridges", func(_ *chaos, client *agent) func() {
		client.try("ip", "link", "delete", "berth") // neither exists before its first allocation
		client.try("ip", "link", "delete", "br-leased")
		return func() {}
	}},
	{"stop the bridge and forwarding", func(_ *chaos, client *agent) func() {
		client.succeed("sh", "-c", "ip link set berth down; echo 0 >/proc/sys/net/ipv4/ip_forward")
		return func() {}
	}},
	{"delete the veths", func(_ *chaos, client *agent) func() {
		client.succeed("sh", "-c", `for veth in $(ip -o link | grep -Eo 'veth[0-9a-f]{8}'); do ip link delete $veth || true; done`)
		return func() {}
	}},
	{"delete the master", func(c *chaos, client *agent) func() {
		client.ip("link delete lan0")
		return func() { c.plugIntoLAN(client) }
	}},
	{"pull the master's carrier", func(c *chaos, client *agent) func() {
		localhost(c.t).ip("link set " + lanPortOf(client) + " down")
		return func() { localhost(c.t).ip("link set " + lanPortOf(client) + " up") }
	}},
	{"flush the firewall", func(c *chaos, client *agent) func() {
		c.flushes.note(client, true)
		client.succeed("nft", "flush ruleset")
		return func() {}
	}},
	{"restore outdated rules", func(c *chaos, client *agent) func() {
		var saved string
		eventuallyShows(c.t, "chain", func() string { // It may be yet to repair a flush.
			saved, _ = client.try("nft", "list table inet berth-berth")
			return saved
		})
		c.flushes.note(client, true)
		return func() { client.succeed("nft", "-f", writeFile(c.t, client.path("saved.nft"), "flush ruleset\n"+saved)) }
	}},
	{"change the address", func(_ *chaos, client *agent) func() {
		const other = "10.99.0.200"
		client.readdress(client.address, other)
		return func() { client.readdress(other, client.address) }
	}},
}

func lanPortOf(client *agent) string {
	return "lan" + client.address[strings.LastIndex(client.address, ".")+1:]
}

// addLAN defines cni/backend as a macvlan on one link with the test. Its addresses come from a pool.
func (c *chaos) addLAN() {
	localhost(c.t).ip("link add lan up type bridge", "address add 10.60.0.254/24 dev lan")
	for _, client := range c.clients {
		c.plugIntoLAN(client)
		writeFile(c.t, client.path("cni", "backend.conflist"), `{"cniVersion": "1.0.0", "name": "backend", "plugins": [
			{"type": "macvlan", "master": "lan0", "capabilities": {"ips": true}, "ipam": {"type": "static"}}]}`)
	}
}

func (c *chaos) plugIntoLAN(client *agent) {
	_, namespace, _ := strings.Cut(client.wrapper[1], "/run/netns/")
	localhost(c.t).ip(fmt.Sprintf("link add %s up master lan type veth peer name lan0 netns %s", lanPortOf(client), namespace))
	client.ip("link set lan0 up")
}

const outsideGreeting = "outside"

func (c *chaos) serveOutside() {
	listener, err := net.Listen("tcp", labAddress+":0")
	must.NoError(c.t, err)
	server := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, outsideGreeting) }))
	server.Listener.Close()
	server.Listener = listener
	server.Start()
	c.t.Cleanup(server.Close)
	c.outside = listener.Addr().(*net.TCPAddr).Port
}

// awaitAnswers waits until each allocation of the chosen jobs answers, as itself, on its address and its ports,
// and gets out through NAT if it is on a bridge. No client may lack a steady allocation.
func (c *chaos) awaitAnswers(chosen func(job string) bool) {
	c.t.Helper()
	eventually(c.t, func() error {
		for _, client := range c.clients {
			allocs, err := c.holders(client)
			if err != nil {
				return err
			}
			for _, job := range steadyJobs {
				if !slices.ContainsFunc(allocs, func(alloc holder) bool { return alloc.JobID == job }) {
					return fmt.Errorf("%s has no allocation of %s", client.address, job)
				}
			}
			for _, alloc := range slices.DeleteFunc(allocs, func(alloc holder) bool { return !chosen(alloc.JobID) }) {
				if err := c.callUp(client, alloc); err != nil {
					return fmt.Errorf("%s (%s) on %s: %w", alloc.ID, alloc.Name, client.address, err)
				}
			}
		}
		return nil
	})
}

func (c *chaos) callUp(client *agent, alloc holder) error {
	networks := alloc.GetTaskGroup().Networks
	if len(networks) == 0 {
		return nil
	}
	if alloc.NetworkStatus == nil {
		return fmt.Errorf("it is %s without an address", alloc.ClientStatus)
	}
	neighbour, inner := client.host, chaosPort
	if networks[0].Mode == "cni/backend" { // a macvlan's own host cannot reach it
		neighbour = localhost(c.t)
	} else {
		inside := &host{t: c.t, wrapper: []string{"nsenter", "--net=" + client.path("data", "client", "network", "allocs", alloc.ID, "netns")}}
		if err := inside.greetedBy(labAddress, c.outside, outsideGreeting); err != nil {
			return fmt.Errorf("from inside: %w", err)
		}
	}
	for _, port := range alloc.AllocatedResources.Shared.Ports {
		inner = port.Value
		if port.To > 0 {
			inner = port.To
		}
		if err := localhost(c.t).greetedBy(port.HostIP, port.Value, alloc.ID); err != nil {
			return err
		}
	}
	return neighbour.greetedBy(alloc.NetworkStatus.Address, inner, alloc.ID)
}

// noteRepairs tells how many of the first steady allocations have come through, and how.
func (c *chaos) noteRepairs(since time.Time) {
	var first, untouched, replaced int
	for _, job := range steadyJobs {
		for _, alloc := range c.leader().allocs(job)[:len(c.clients)] {
			first++
			switch task := alloc.TaskStates["t"]; {
			case alloc.ClientStatus != "running":
				replaced++
				c.note("%s (%s) is %s: %s %s", alloc.ID, alloc.Name, alloc.ClientStatus, alloc.ClientDescription, alloc.DesiredDescription)
			case task.Restarts == 0 && task.StartedAt.Before(since):
				untouched++
			}
		}
	}
	c.note("of %d steady allocations, %d ran throughout and %d were replaced", first, untouched, replaced)
}

// greetedBy calls a web server from this host, and checks its greeting.
func (h *host) greetedBy(address string, port int, greeting string) error {
	script := fmt.Sprintf(`exec 3<>/dev/tcp/%s/%d && printf 'GET / HTTP/1.0\r\n\r\n' >&3 && cat <&3`, address, port)
	if answer, _ := h.try("timeout", "2", "bash", "-c", script); !strings.Contains(answer, greeting) {
		return fmt.Errorf("%s:%d answers %q", address, port, answer)
	}
	return nil
}
