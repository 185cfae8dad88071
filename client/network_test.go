//go:build linux

package client_test

import (
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/shoenig/test/must"

	"github.com/berth-scheduler/berth/internal/testenv"
	structs "github.com/berth-scheduler/berth/nomad-structs"
)

// cniNode has a network cni/test, whose leases are files in a directory.
type cniNode struct {
	*node
	conflist, leaseDir string
}

func newCNINode(t *testing.T) cniNode {
	n := cniNode{node: newNode(t), leaseDir: t.TempDir()}
	n.config.Node.CNIPath = testenv.CNIPlugins(t)
	n.conflist = filepath.Join(n.config.Node.CNIConfigDir, "test.conflist")
	must.NoError(t, os.MkdirAll(n.config.Node.CNIConfigDir, 0o755))
	must.NoError(t, os.WriteFile(n.conflist, fmt.Appendf(nil, `{"cniVersion": "1.0.0", "name": "test", "plugins": [{
		"type": "bridge", "bridge": "test0", "dns": {"nameservers": ["10.77.0.53"]},
		"ipam": {"type": "host-local", "subnet": "10.77.0.0/24", "dataDir": %q}}]}`, n.leaseDir), 0o644))
	return n
}

func (n cniNode) leases() []string {
	leases, err := filepath.Glob(filepath.Join(n.leaseDir, "test", "10.*"))
	must.NoError(n.t, err)
	return leases
}

func (n *node) runOn(network *structs.NetworkResource, task *structs.Task) *structs.Allocation {
	alloc := newAlloc(service, task)
	alloc.Group().Networks = []*structs.NetworkResource{network}
	n.assign(alloc)
	return alloc
}

func onTest() *structs.NetworkResource { return &structs.NetworkResource{Mode: "cni/test"} }

func TestTaskStartsInItsNamespace(t *testing.T) {
	if !testenv.Isolate(t) {
		return
	}
	hostDNS, err := os.ReadFile("/etc/resolv.conf")
	must.NoError(t, err)
	n := newCNINode(t)
	n.start()
	const script = `echo $NOMAD_ALLOC_IP $(grep -cw eth0 /proc/net/dev) $(awk '/^#|^nameserver/ { print $NF }' /etc/resolv.conf); ` + idle
	attached := n.runOn(onTest(), shell("main", script))
	host := n.runOn(&structs.NetworkResource{Mode: "host", DNS: &structs.DNSConfig{Servers: []string{"127.0.0.9"}}}, shell("main", script))

	address := n.running(attached).Networks[0].Addresses[0].Addr().String()
	must.Eq(t, []string{address, "1", "10.77.0.53", "169.254.53.53"}, n.words(attached, "alloc/logs/main.stdout.0", 4))
	must.Eq(t, []string{"0", "127.0.0.9"}, n.words(host, "alloc/logs/main.stdout.0", 2))
	after, err := os.ReadFile("/etc/resolv.conf")
	must.NoError(t, err)
	must.Eq(t, hostDNS, after)

	must.Len(t, 1, n.leases())
	n.stopAlloc(attached)
	must.SliceEmpty(t, n.leases())
}

func TestFailedSetUpFailsTheAllocation(t *testing.T) {
	n := startNode(t)
	report := n.released(n.runOn(&structs.NetworkResource{Mode: "cni/absent"}, shell("main", idle)))
	must.Eq(t, structs.AllocClientFailed, report.ClientStatus)
	must.True(t, report.TaskStates["main"].Failed)
	must.StrContains(t, message(report.TaskStates["main"], "Setup Failure"), "absent")
	must.StrContains(t, report.NetworkError, "absent")
}

func TestLostNamespaceIsRebuiltOrFails(t *testing.T) {
	if !testenv.Isolate(t) {
		return
	}
	n := newCNINode(t)
	kill := n.spawn()
	alloc := n.runOn(onTest(), shell("main", notePID+idle))
	n.running(alloc)
	loseNamespace := func() {
		must.NoError(t, syscall.Unmount(filepath.Join(n.config.StateDir, "network", "allocs", alloc.ID, "netns"), syscall.MNT_DETACH))
	}

	kill()
	first := n.words(alloc, "alloc/pids", 1)[0]
	loseNamespace()
	kill = n.spawn()
	n.await(alloc, "it runs again", runningAgain)
	must.False(t, alive(first))
	must.Len(t, 1, n.leases())

	kill()
	n.words(alloc, "alloc/pids", 2)
	loseNamespace()
	must.NoError(t, os.Remove(n.conflist))
	n.start()
	must.Eq(t, structs.AllocClientFailed, n.released(alloc).ClientStatus)
	must.SliceEmpty(t, n.leases())
}

func TestNoLeaseLeaksHoweverTheAgentDies(t *testing.T) {
	if !testenv.Isolate(t) {
		return
	}
	n := newCNINode(t)
	var allocs []*structs.Allocation
	for round := range 8 {
		allocs = append(allocs, n.runOn(onTest(), shell("main", notePID+idle)))
		if round >= 3 {
			allocs[round-3].DesiredStatus = structs.AllocDesiredStop
			n.assign(allocs[round-3])
		}
		n.edit(func() { n.registrations = nil })
		kill := n.spawn()
		n.until("the agent registers", func() bool { return len(n.registrations) > 0 })
		time.Sleep(rand.N(200 * time.Millisecond))
		kill()
	}
	n.start()
	for _, alloc := range allocs {
		if alloc.DesiredStatus == structs.AllocDesiredRun {
			must.Zero(t, n.running(alloc).TaskStates["main"].Restarts)
		}
		n.stopAlloc(alloc)
	}
	must.SliceEmpty(t, n.leases())
	mounts, err := os.ReadFile("/proc/self/mounts")
	must.NoError(t, err)
	must.False(t, strings.Contains(string(mounts), n.config.StateDir))
}
