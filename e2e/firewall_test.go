package e2e

import (
	"fmt"
	"net"
	"strings"
	"testing"
	"time"

	"github.com/shoenig/test/must"
)

func TestForeignFirewallIsNamedUntilItAdmits(t *testing.T) {
	if !isolated(t) {
		return
	}
	c := newCluster(t, 1, 1)
	server, client := c.servers[0], c.clients[0]
	server.configure("network", dualStack)
	client.succeed("nft", "table inet own { chain forward { type filter hook forward priority 0; policy drop; }; }")
	c.start()
	const forwarding = "chain forward of nftables table inet own drops the traffic forwarded for bridge berth"
	server.shows(forwarding, "node", "status", client.nodeID())
	must.StrContains(t, client.examine(0)["network bridge"], forwarding)
	server.submit(bridgedWeb())
	server.shows(forwarding, "job", "explain", "web")

	client.succeed("nft", `add rule inet own forward iifname "berth" accept; add rule inet own forward oifname "berth" accept`)
	alloc := server.await("web", "running", 1)[0]
	answers(t, hostPort(alloc), "Hello")

	client.succeed("iptables", "-A", "INPUT", "-p", "udp", "--dport", "4650", "-j", "DROP")
	server.shows("drops UDP port 4650", "node", "status", client.nodeID())
	must.StrContains(t, client.examine(0)["network bridge"], "drops UDP port 4650")

	client.kill()
	client.succeed("nft", "flush", "ruleset")
	client.start()
	answers(t, hostPort(alloc), "Hello")
}

func TestPortThatNothingForwardsIsNotShownAsMapped(t *testing.T) {
	if !isolated(t) {
		return
	}
	c := newCluster(t, 1, 1)
	server, client := c.servers[0], c.clients[0]
	c.start()
	writeFile(t, client.path("cni", "apart.conflist"), `{"cniVersion": "1.0.0", "name": "apart", "plugins": [
		{"type": "bridge", "bridge": "br-apart", "ipam": {"type": "host-local", "subnet": "10.89.0.0/24"}}]}`)
	client.awaitNetwork("apart")
	server.submit(job{name: "apart", group: strings.Replace(mappedPort, "bridge", "cni/apart", 1)})
	server.shows("not mapped", "alloc", "status", server.await("apart", "running", 1)[0].ID)
}

func TestOnlyMembersSendIntoTheTunnel(t *testing.T) {
	if !isolated(t) {
		return
	}
	c := newCluster(t, 1, 2)
	c.servers[0].configure("network", dualStack)
	c.servers[0].configure("backend", overVXLAN)
	c.start()
	c.servers[0].submit(job{name: "mesh", count: 2, group: onBridge})
	stations := c.stations("mesh", 2, map[string]*station{})
	talk(1450, stations...)

	// The kernel counts what passes the firewall on its way to the tunnel's socket.
	target := c.clients[0]
	target.succeed("nft", `table inet watch { chain input { type filter hook input priority 100;
		udp dport 4789 udp length 108 counter; udp dport 4789 udp length 109 counter; }; }`)
	counted := func() string { return target.succeed("nft", "list", "table", "inet", "watch") }
	send := func(from *station, size int) {
		packet := make([]byte, size)
		copy(packet, []byte{8, 0, 0, 0, 0, 4646 >> 8, 4646 & 0xff})
		must.NoError(t, from.inside(func() error {
			conn, err := net.DialTimeout("udp", net.JoinHostPort(target.address, "4789"), time.Second)
			if err != nil {
				return err
			}
			defer conn.Close()
			_, err = conn.Write(packet)
			return err
		}))
	}
	lab, member := newStation(t, "/proc/thread-self/ns/net"), newStation(t, "/run/netns/host3")
	for round := range 3 {
		// A task's packets would leave its node with that node's address.
		for _, stranger := range append(stations, lab) {
			send(stranger, 100)
		}
		send(member, 101)
		eventuallyShows(t, fmt.Sprintf("length 109 counter packets %d ", round+1), counted)
	}
	must.StrContains(t, counted(), "length 108 counter packets 0 ")
}
