package e2e

import (
	"net/netip"
	"os"
	"path/filepath"
	"testing"

	"github.com/shoenig/test/must"

	"github.com/berth-scheduler/berth/internal/testenv"
)

// installPlugin offers one of the reference plugins under another name.
func (a *agent) installPlugin(name, reference string) {
	must.NoError(a.t, os.Symlink(filepath.Join(testenv.CNIPlugins(a.t), reference), a.path("plugins", name)))
}

func TestBridgeMapsPortsAndSetsDNS(t *testing.T) {
	if !isolated(t) {
		return
	}
	a := devAgent(t)
	a.submit(job{name: "web", script: "cat /etc/resolv.conf; " + serveWeb("Hello"), group: `network {
	  mode = "bridge"
	  port "http" {
	    static = 9090
	    to     = 8080
	  }
	  dns {
	    servers  = ["172.26.64.1"]
	    searches = ["example.test"]
	  }
	}`})
	alloc := a.await("web", "running", 1)[0]
	must.True(t, netip.MustParsePrefix("172.26.64.0/20").Contains(netip.MustParseAddr(alloc.NetworkStatus.Address)))
	answers(t, "127.0.0.1:9090", alloc.NetworkStatus.Address+":8080")
	a.shows("passes other names on to 172.26.64.1", "alloc", "logs", alloc.ID)
	a.shows("search example.test", "alloc", "logs", alloc.ID)
}

func TestModeNoneHasOnlyLoopback(t *testing.T) {
	if !isolated(t) {
		return
	}
	a := devAgent(t)
	a.succeed("ip", "link", "add", "outside", "type", "bridge")
	a.submit(job{name: "alone", kind: "batch", group: onNetwork("none"), script: "ip -o link"})
	links := a.berth("alloc", "logs", a.await("alone", "complete", 1)[0].ID)
	must.StrContains(t, links, "lo: <LOOPBACK,UP")
	must.StrNotContains(t, links, "outside")
	must.StrNotContains(t, links, "eth0")
}

func TestTeardownOutlivesTheConflist(t *testing.T) {
	if !isolated(t) {
		return
	}
	a := devAgent(t)
	conflist := a.addNetwork("brief", "10.88.0.0/24")
	a.submit(job{name: "first", group: onNetwork("cni/brief")})
	a.await("first", "running", 1)
	must.SliceNotEmpty(t, a.holdings())

	must.NoError(t, os.Remove(conflist))
	a.shows("NetworkNotFound", "job", "plan", a.file(job{name: "second", group: onNetwork("cni/brief")}))
	a.stop("first")
	a.awaitNothingLeft()
}

func TestFailedSetUpIsUndone(t *testing.T) {
	if !isolated(t) {
		return
	}
	a := devAgent(t)
	writeFile(t, a.path("plugins", "refuser"), `#!/bin/sh
case $CNI_COMMAND in
VERSION) echo '{"cniVersion": "1.0.0", "supportedVersions": ["1.0.0"]}' ;;
ADD) echo '{"cniVersion": "1.0.0", "code": 999, "msg": "out of cable"}'; exit 1 ;;
esac`)
	a.addNetwork("faulty", "10.88.0.0/24", `{"type": "refuser"}`)
	a.submit(job{name: "doomed", group: onNetwork("cni/faulty") + "\n" + neverAgain})
	alloc := a.await("doomed", "failed", 1)[0]
	must.StrContains(t, a.berth("alloc", "status", alloc.ID), "out of cable")
	a.succeed("ip", "link", "show", "br-faulty") // so the plugin before it did its work
	a.awaitNothingLeft()
}

func TestBrokenFileDisablesOnlyItself(t *testing.T) {
	if !isolated(t) {
		return
	}
	a := devAgent(t)
	writeFile(t, a.path("cni", "broken.conflist"), `{"name": "broken",`)
	a.addNetwork("sound", "10.88.0.0/29")
	a.submit(job{name: "sound", group: onNetwork("cni/sound")})
	a.await("sound", "running", 1)
	a.shows("broken.conflist", "node", "status", "-self")
	a.shows("1/5", "node", "status", "-self")
}

func TestEmptiedNamespaceIsNeverShownServing(t *testing.T) {
	if !isolated(t) {
		return
	}
	s := newCrashSite(t)
	defer s.clear()
	s.server.submit(job{name: "web", script: serveWeb("Hello"), group: mappedPort + checkedService("web", "") + `
		restart { delay = "10ms" }`})
	alloc := s.server.await("web", "running", 1)[0]
	s.server.awaitInstances("web", "passing")

	s.client.kill()
	s.client.succeed("nsenter", "--net="+s.client.path("data", "client", "network", "allocs", alloc.ID, "netns"), "ip", "link", "delete", "eth0")
	s.arm("before-bridge-ADD")
	s.client.launch()
	s.awaitGate("before-bridge-ADD")
	s.server.shows("Its network bridge is broken: interface eth0 is gone", "alloc", "status", alloc.ID)
	s.server.awaitInstances("web", "critical")

	s.open("before-bridge-ADD")
	s.server.awaitInstances("web", "passing")
	answers(t, hostPort(alloc), "Hello")
	s.server.mustBeUntouched(alloc)
	s.awaitAttached(1)
}
