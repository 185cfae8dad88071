package e2e

import (
	"fmt"
	"strings"
	"testing"

	"github.com/shoenig/test/must"
)

// ip runs commands of ip(8), each given as one text.
func (h *host) ip(commands ...string) {
	h.t.Helper()
	for _, command := range commands {
		h.succeed("ip", strings.Fields(command)...)
	}
}

// readdress replaces the host's IPv4 address. It leaves h.address as it is.
func (h *host) readdress(from, to string) {
	h.t.Helper()
	h.ip("address delete "+from+"/24 dev eth0", "address add "+to+"/24 dev eth0", "route replace default via "+labAddress)
}

func TestRunningAllocationsOutlastDamageToTheirNetwork(t *testing.T) {
	if !isolated(t) {
		return
	}
	a := devAgent(t)
	wire := []string{"link add far up type veth peer name lan0", "link set lan0 up", "address add 10.50.0.1/24 dev far"}
	a.ip(wire...)
	writeFile(t, a.path("cni", "lan.conflist"), `{"cniVersion": "1.0.0", "name": "lan", "plugins": [{"type": "macvlan",
		"master": "lan0", "ipam": {"type": "static", "addresses": [{"address": "10.50.0.2/24"}]}}]}`)
	a.submit(job{name: "bridged", script: serveWeb("Bridged"), group: mappedPort})
	a.submit(job{name: "lan", script: "ip address add fd00:c::9/64 dev eth0; NOMAD_ALLOC_ADDR_http=:80 " + serveWeb("LAN"),
		group: onNetwork("cni/lan") + "\nservice {\nname = \"lan\"\nprovider = \"nomad\"\nport = \"80\"\n}"})
	bridged, lan := a.await("bridged", "running", 1)[0], a.await("lan", "running", 1)[0]
	a.awaitInstances("lan", "passing")
	a.shows("fd00:c::9/64", "alloc", "status", lan.ID)

	a.ip("link delete berth")
	a.shows("the bridge berth was gone", "alloc", "status", bridged.ID)
	answers(t, hostPort(bridged), "Bridged")

	a.ip("link delete far")
	a.shows("Its network cni/lan is broken: its master lan0 is gone", "alloc", "status", lan.ID)
	a.awaitInstances("lan", "critical")
	a.ip(wire...)
	a.awaitInstances("lan", "passing")
	answers(t, "10.50.0.2:80", "LAN")
	a.mustBeUntouched(bridged)
	a.mustBeUntouched(lan)
}

func TestServicesAndPortsFollowTheNodesAddress(t *testing.T) {
	if !isolated(t) {
		return
	}
	c := newCluster(t, 1, 1)
	server, client := c.servers[0], c.clients[0]
	client.ip("link add back up type bridge", "address add 10.70.0.1/24 dev back")
	client.configure("back", "client {\nhost_network \"back\" { cidr = \"10.70.0.0/24\" }\n}")
	c.start()
	server.submit(job{name: "back", group: `network {
		  port "p" { host_network = "back" }
		}
		service {
		  name     = "back"
		  provider = "nomad"
		  port     = "p"
		}`})
	const portless = "\nservice {\nname = \"portless\"\nprovider = \"nomad\"\n}"
	server.submit(job{name: "bridged", script: serveWeb("bridged"), group: mappedPort + checkedService("bridged", "") + portless})
	server.submit(job{name: "bound", script: serveWeb("bound"), group: staticPort + checkedService("bound", "")})
	bridged := server.await("bridged", "running", 1)[0]
	server.awaitInstances("bound", "passing")

	// A port has nowhere to go while its host network has no address.
	server.awaitInstances("back", "passing")
	client.ip("address flush back")
	server.awaitInstances("back", "critical")
	server.shows("10.70.0.1, which the node has lost", "alloc", "status", server.allocs("back")[0].ID)
	client.ip("address add 10.70.0.2/24 dev back")
	eventuallyShows(t, "10.70.0.2", func() string { return server.awaitInstances("back", "passing")[0].Address })

	const next = "10.99.0.77"
	client.readdress(client.address, next)
	defer client.readdress(next, client.address)
	for _, name := range []string{"bridged", "bound", "portless"} {
		eventuallyShows(t, next, func() string { return server.awaitInstances(name, "passing")[0].Address })
	}
	for _, name := range []string{"bridged", "bound"} {
		port := server.await(name, "running", 1)[0].AllocatedResources.Shared.Ports[0]
		must.Eq(t, next, port.HostIP)
		answers(t, fmt.Sprint(next, ":", port.Value), name)
	}
	server.mustBeUntouched(bridged)
}
