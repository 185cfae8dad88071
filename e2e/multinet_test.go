package e2e

import (
	"fmt"
	"testing"

	"github.com/shoenig/test/must"
)

// addRoutedNetwork defines cni/<name> as a bridge that asks for the default route.
func (a *agent) addRoutedNetwork(name, subnet, further string) {
	writeFile(a.t, a.path("cni", name+".conflist"), fmt.Sprintf(`{"cniVersion": "1.0.0", "name": %[1]q, "plugins": [
		{"type": "bridge", "bridge": "br-%[1]s", "isDefaultGateway": true, "ipam": {"type": "host-local", "subnet": %[2]q}}%[3]s]}`,
		name, subnet, further))
}

func TestIPv6OnlyNetwork(t *testing.T) {
	if !isolated(t) {
		return
	}
	a := devAgent(t)
	a.addRoutedNetwork("six", "fd00:6::/64", "")
	a.submit(job{name: "web", script: "env; " + serveWeb("Hello"), group: `network {
	  mode = "cni/six"
	  port "http" { to = 8080 }
	}` + checkedService("web", "")})
	alloc := a.await("web", "running", 1)[0]
	must.Eq(t, "fd00:6::2", alloc.NetworkStatus.AddressIPv6)
	a.shows("fd00:6::2", "alloc", "status", alloc.ID)
	for _, variable := range []string{"NOMAD_ALLOC_IP=fd00:6::2\n", "NOMAD_ALLOC_ADDR_http=[fd00:6::2]:8080\n", "BERTH_NETWORK_0_IPV6=fd00:6::2\n"} {
		a.shows(variable, "alloc", "logs", alloc.ID)
	}
	answers(t, "[fd00:6::2]:8080", "Hello")
	must.Eq(t, "[fd00:6::2]:8080", a.awaitInstances("web", "passing")[0].endpoint())
}

func TestGroupOnTwoNetworks(t *testing.T) {
	if !isolated(t) {
		return
	}
	a := devAgent(t)
	a.addRoutedNetwork("back", "10.88.0.0/30", "")
	both := job{name: "first", script: "env; ip route; " + serveWeb("Hello"), group: onNetwork("bridge") + `
	network {
	  mode = "cni/back"
	  port "http" { to = 8080 }
	}`}
	a.submit(both)
	alloc := a.await("first", "running", 1)[0]
	answers(t, "10.88.0.2:8080", "Hello")
	logs, status := a.berth("alloc", "logs", alloc.ID), a.berth("alloc", "status", alloc.ID)
	for _, want := range []string{"NOMAD_ALLOC_IP=172.26.64.2\n", "BERTH_ALLOC_IPS=172.26.64.2,10.88.0.2\n", "default via 172.26.64.1 dev eth0"} {
		must.StrContains(t, logs, want)
	}
	must.StrNotContains(t, logs, "default via 10.88.0.1")
	for _, want := range []string{"eth0", "172.26.64.2", "eth1", "10.88.0.2"} {
		must.StrContains(t, status, want)
	}

	// The second network is full, although the first has room.
	both.name = "second"
	a.submit(both)
	a.shows("PoolExhausted", "job", "explain", "second")
	must.SliceEmpty(t, a.allocs("second"))
	a.stop("first")
	a.await("second", "running", 1)
}

func TestFailedSecondNetworkUndoesTheFirst(t *testing.T) {
	if !isolated(t) {
		return
	}
	a := devAgent(t)
	a.addRoutedNetwork("back", "10.88.0.0/24", `, {"type": "tuning", "sysctl": {"net.ipv4.ip_default_ttl": "many"}}`)
	a.submit(job{name: "doomed", group: onNetwork("bridge") + "\n" + onNetwork("cni/back") + "\n" + neverAgain})
	alloc := a.await("doomed", "failed", 1)[0]
	must.StrContains(t, a.berth("alloc", "status", alloc.ID), `set up network cni/back: plugin type="tuning" failed`)
	a.succeed("ip", "link", "show", "berth") // so the first was attached
	a.awaitNothingLeft()
}
