package e2e

import (
	"net"
	"testing"

	"github.com/shoenig/test/must"
)

func TestDeviceGoesToOneAllocationAtATime(t *testing.T) {
	if !isolated(t) {
		return
	}
	a := devAgent(t)
	// Set-up must pick a version that the plugins speak, whichever release they are.
	writeFile(t, a.path("cni", "device.conflist"), `{"cniVersions": ["1.0.0", "1.1.0"], "name": "device", "plugins": [
	  {"type": "host-device", "device": "spare", "ipam": {"type": "host-local", "subnet": "10.88.0.0/24"}}]}`)
	first := job{name: "first", group: onNetwork("cni/device")}
	second := job{name: "second", group: onNetwork("cni/device")}
	a.shows("the host has no device spare", "job", "plan", a.file(first))

	a.submit(first)
	a.succeed("ip", "link", "add", "spare", "type", "veth", "peer", "name", "wire")
	a.await("first", "running", 1)
	a.shows("is full: there is only one device spare", "job", "plan", a.file(second))

	a.submit(second)
	a.stop("first")
	a.await("second", "running", 1)
}

func TestStaticPortIsMappedOnEachAddressOfAHostNetwork(t *testing.T) {
	if !isolated(t) {
		return
	}
	a := newAgent(localhost(t), "-dev")
	a.succeed("sh", "-ec", `ip link add pair up type bridge; ip address add 10.98.0.1/24 dev pair; ip address add 10.98.0.2/24 dev pair`)
	a.configure("pair", "client {\nhost_network \"pair\" { interface = \"pair\" }\n}")
	a.start()
	const port = "network {\nmode = \"bridge\"\nport \"http\" {\nstatic = 9042\nhost_network = \"pair\"\n}\n}"
	a.submit(job{name: "web", count: 2, script: serveWeb("Hello"), group: port})
	a.await("web", "running", 2)
	answers(t, "10.98.0.1:9042", "Hello")
	answers(t, "10.98.0.2:9042", "Hello")
}

func TestStaticPortWaitsForTheHostsProgram(t *testing.T) {
	if !isolated(t) {
		return
	}
	daemon, err := net.Listen("tcp", "127.0.0.1:8080")
	must.NoError(t, err)
	a := devAgent(t)
	const port = "network {\n port \"http\" { static = 8080 }\n}"
	web := job{name: "web", script: serveWeb("Hello"), group: port}
	a.shows("which listens on 127.0.0.1:8080/tcp", "job", "plan", a.file(web))

	a.submit(web)
	must.NoError(t, daemon.Close())
	first := a.await("web", "running", 1)[0]
	answers(t, "127.0.0.1:8080", "Hello")
	a.shows("taken or reserved", "job", "plan", a.file(job{name: "rival", group: port}))

	// The task's own socket does not keep its successor away.
	a.berth("alloc", "stop", "-detach", first.ID)
	a.await("web", "complete", 1)
	a.await("web", "running", 1)
}
