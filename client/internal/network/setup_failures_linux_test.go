package network

import (
	"context"
	"fmt"
	"maps"
	"net/netip"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/shoenig/test/must"

	"github.com/berth-scheduler/berth/client/internal/alloc/nodefault"
	"github.com/berth-scheduler/berth/fingerprint"
	"github.com/berth-scheduler/berth/internal/testenv"
	structs "github.com/berth-scheduler/berth/nomad-structs"
)

// problems returns what tells the problems that the manager last reported.
func (h *host) problems() func() map[string]string {
	var mu sync.Mutex
	var last map[string]string
	h.ReportProblems(func(problems map[string]string) {
		mu.Lock()
		defer mu.Unlock()
		last = problems
	})
	return func() map[string]string {
		mu.Lock()
		defer mu.Unlock()
		return maps.Clone(last)
	}
}

// background runs a loop until the test ends.
func (h *host) background(loop func(context.Context)) {
	var done sync.WaitGroup
	done.Go(func() { loop(h.t.Context()) })
	h.t.Cleanup(done.Wait)
}

// defineWith adds a bridge network that ends with a script, which may refuse the ADD.
func (h *host) defineWith(script string) {
	h.install("script", `refuse() { echo "{\"code\": 999, \"msg\": \"$1\"}"; exit 1; }
		[ $CNI_COMMAND = ADD ] || exit 0
		`+script+`
		exec `+h.real+`/tuning`)
	h.write("n", `{"cniVersion": "1.0.0", "name": "n", "plugins": [
		{"type": "bridge", "ipam": {"type": "host-local", "subnet": "10.1.0.0/24"}}, {"type": "script"}]}`)
}

func withArgs(alloc *structs.Allocation, key, value string) *structs.Allocation {
	alloc.Group().Networks[0].CNI = &structs.CNIConfig{Args: map[string]string{key: value}}
	return alloc
}

func TestNodeFaultClosesANetworkUntilATrialWorks(t *testing.T) {
	if !testenv.Isolate(t) {
		return
	}
	h := newHost(t, fingerprint.Config{})
	problems, mended := h.problems(), filepath.Join(t.TempDir(), "mended")
	h.defineWith(`[ -e ` + mended + ` ] || refuse "no switch for $CNI_CONTAINERID"`)
	_, err := h.Up(t.Context(), h.plan(withArgs(allocation("cni/n"), "COLOUR", "red")))
	must.True(t, nodefault.Is(err), must.Sprint(err))
	cause := problems()["cni/n"]
	must.StrContains(t, cause, "no switch for")
	h.mustBeClean()

	h.Manager = New(h.config, h.log)
	problems = h.problems()
	must.Eq(t, cause, problems()["cni/n"], must.Sprint("after a restart"))
	h.tryAgain(t.Context(), h.closedNetworks.closed()["cni/n"])
	must.Eq(t, cause, problems()["cni/n"])
	must.Eq(t, 2*firstTrialDelay, h.closedNetworks.closed()["cni/n"].Delay)

	h.sh("touch " + mended)
	h.closedNetworks.edit("cni/n", func(c *closedNetwork) { c.NextTrial = time.Now() })
	h.background(h.RetryClosed)
	h.await(func() bool { return len(problems()) == 0 })
	h.mustBeClean()
}

func TestTrialTakesNoAddressThatTheServersHandOut(t *testing.T) {
	if !testenv.Isolate(t) {
		return
	}
	h := newHost(t, fingerprint.Config{})
	problems, mended := h.problems(), filepath.Join(t.TempDir(), "mended")
	h.defineWith(`[ -e ` + mended + ` ] || refuse "no switch for 10.1.0.7"
		ls /var/lib/cni/networks/n > ` + mended)
	alloc := allocation("cni/n")
	alloc.Addresses = []structs.AllocatedAddress{{Network: "cni/n", Address: netip.MustParsePrefix("10.1.0.7/24")}}
	_, err := h.Up(t.Context(), h.plan(alloc))
	must.True(t, nodefault.Is(err), must.Sprint(err))
	h.tryAgain(t.Context(), h.closedNetworks.closed()["cni/n"])
	must.StrContains(t, problems()["cni/n"], "no switch")

	h.sh("touch " + mended)
	h.tryAgain(t.Context(), h.closedNetworks.closed()["cni/n"])
	must.MapEmpty(t, problems())
	leases := h.sh("cat " + mended)
	must.StrContains(t, leases, "lock")
	must.StrNotContains(t, leases, "10.1.0.")
	h.mustBeClean()
}

func TestHostsFailureThatQuotesAPoolsAddressIsTheNodes(t *testing.T) {
	if !testenv.Isolate(t) {
		return
	}
	h := newHost(t, fingerprint.Config{})
	h.write("n", `{"cniVersion": "1.0.0", "name": "n", "type": "bridge", "mtu": 1200,
		"capabilities": {"ips": true}, "ipam": {"type": "static"}}`)
	alloc := allocation("cni/n")
	alloc.Addresses = []structs.AllocatedAddress{{Network: "cni/n", Pool: "p", Address: netip.MustParsePrefix("fd00::7/64")}}
	_, err := h.Up(t.Context(), h.plan(alloc))
	must.ErrorContains(t, err, "fd00::7")
	must.True(t, nodefault.Is(err))
}

func TestEditedFileReopensANetwork(t *testing.T) {
	if !testenv.Isolate(t) {
		return
	}
	h := newHost(t, fingerprint.Config{})
	problems := h.problems()
	h.defineWith(`refuse "no switch"`)
	_, err := h.Up(t.Context(), h.plan(allocation("cni/n")))
	must.True(t, nodefault.Is(err))
	must.MapLen(t, 1, problems())
	h.closedNetworks.edit("cni/n", func(c *closedNetwork) {
		c.Delay = time.Hour
		c.NextTrial = time.Now().Add(time.Hour)
	})
	h.background(h.RetryClosed)
	h.define("n", "10.1.0.0/24")
	h.await(func() bool { return len(problems()) == 0 })
}

func TestJobsFaultLeavesANetworkOpen(t *testing.T) {
	for name, c := range map[string]struct {
		script, conflist string
		alloc            *structs.Allocation
	}{
		"address out of range": {alloc: withArgs(allocation("cni/n"), "IP", "10.9.9.9")},
		"malformed address":    {alloc: withArgs(allocation("cni/n"), "IP", "garbage")},
		"master from an earlier network": {
			conflist: `{"cniVersion": "1.0.0", "name": "n", "plugins": [{"type": "macvlan", "master": "eth5", "linkInContainer": true}]}`,
			alloc:    allocation("cni/n"),
		},
		"job refused by name": {
			script: `case $CNI_ARGS in *` + trialName + `*) ;; *) refuse "forbidden";; esac`, alloc: allocation("cni/n"),
		},
		"argument missing": {script: `refuse "CNI_ARGS has no VLAN"`, alloc: allocation("cni/n")},
		"address missing": {
			conflist: `{"cniVersion": "1.0.0", "name": "n", "type": "bridge", "ipam": {"type": "static"}}`, alloc: allocation("cni/n"),
		},
	} {
		t.Run(name, func(t *testing.T) {
			if !testenv.Isolate(t) {
				return
			}
			h := newHost(t, fingerprint.Config{})
			problems := h.problems()
			h.defineWith(c.script)
			if c.conflist != "" {
				h.write("n", c.conflist)
			}
			_, err := h.Up(t.Context(), h.plan(c.alloc))
			must.ErrorContains(t, err, "the fault is the job's")
			must.False(t, nodefault.Is(err))
			must.MapEmpty(t, problems())
			h.await(func() bool { return !strings.Contains(h.sh("ip -o link"), ": veth") })
			h.mustBeClean()
		})
	}
}

func TestPluginThatHangsIsNamed(t *testing.T) {
	if !testenv.Isolate(t) {
		return
	}
	pluginLimit = time.Second
	stallNotice = 10 * time.Millisecond
	h := newHost(t, fingerprint.Config{})
	problems := h.problems()
	h.install("stuck", "exec sleep 600")
	h.write("n", `{"cniVersion": "1.0.0", "name": "n", "type": "stuck"}`)
	var messages []string
	ctx := WithProgress(t.Context(), func(message string) { messages = append(messages, message) })
	_, err := h.Up(ctx, h.plan(allocation("cni/n")))
	must.True(t, nodefault.Is(err))
	must.StrContains(t, messages[0], `plugin "stuck" of network cni/n, which has not answered ADD`)
	must.Eq(t, 1, strings.Count(strings.Join(messages, "\n"), "ADD"), must.Sprint("a hang is not retried"))
	must.StrContains(t, problems()["cni/n"], `"stuck" name="n" failed (add): it did not answer in time`)
	h.mustBeClean()
}

// These plugins leave their interface when their IPAM plugin fails both ADD and DEL.
func TestRetryIsNotHiddenByLeftovers(t *testing.T) {
	for _, plugin := range []string{
		`"type": "macvlan", "master": "spare"`, `"type": "host-device", "device": "spare"`, `"type": "bridge"`,
	} {
		t.Run(strings.Split(plugin, `"`)[3], func(t *testing.T) {
			if !testenv.Isolate(t) {
				return
			}
			h := newHost(t, fingerprint.Config{})
			h.sh("ip link add spare up type veth peer other")
			calls := filepath.Join(t.TempDir(), "calls")
			h.install("absent", fmt.Sprintf(`echo $CNI_COMMAND >>%[1]s
				echo "{\"code\": 999, \"msg\": \"no daemon, call $(wc -l <%[1]s)\"}"; exit 1`, calls))
			h.write("n", `{"cniVersion": "1.0.0", "name": "n", `+plugin+`, "ipam": {"type": "absent"}}`)
			_, err := h.Up(t.Context(), h.plan(allocation("cni/n")))
			must.Error(t, err)
			must.StrHasSuffix(t, "no daemon, call 1", err.Error())
			must.Eq(t, attempts+1, strings.Count(h.sh("cat "+calls), "ADD"), must.Sprint("each try and the trial get that far"))
			h.sh("ip link del spare")
			h.mustBeClean()
		})
	}
}

func TestInterfaceWithoutAnAddress(t *testing.T) {
	for _, plugin := range []string{
		`"type": "macvlan", "master": "spare"`, `"type": "host-device", "device": "spare"`, `"type": "bridge", "ipam": {}`,
	} {
		t.Run(strings.Split(plugin, `"`)[3], func(t *testing.T) {
			if !testenv.Isolate(t) {
				return
			}
			h := newHost(t, fingerprint.Config{})
			h.sh("ip link add spare up type veth peer other; ip link set other up")
			h.write("n", `{"cniVersion": "1.0.0", "name": "n", `+plugin+`}`)
			a := h.plan(allocation("cni/n"))
			must.Eq(t, []structs.AllocNetwork{{Mode: "cni/n", InterfaceName: "eth0"}}, h.up(a))
			must.NoError(t, h.Intact(a))
			must.StrContains(t, h.sh("nsenter --net="+a.NamespacePath+" ip link show eth0"), ",UP")
			must.NoError(t, h.Down(t.Context(), a))
			h.sh("ip link del spare")
			h.mustBeClean()
		})
	}
}

func TestOrdinaryUsersMayListenAndPing(t *testing.T) {
	if !testenv.Isolate(t) {
		return
	}
	const read = "cat /proc/sys/net/ipv4/ip_unprivileged_port_start /proc/sys/net/ipv4/ping_group_range"
	h := newHost(t, fingerprint.Config{})
	before := h.sh(read)
	a := h.plan(allocation("none"))
	h.up(a)
	must.StrHasPrefix(t, "0\n0\t", h.sh("nsenter --net="+a.NamespacePath+" "+read))
	must.Eq(t, before, h.sh(read))
	must.NoError(t, inside(a.NamespacePath, func() error {
		// Not even root may open a ping socket unless its group is in the range.
		socket, err := syscall.Socket(syscall.AF_INET, syscall.SOCK_DGRAM, syscall.IPPROTO_ICMP)
		if err != nil {
			return err
		}
		return syscall.Close(socket)
	}))
}

func TestGCSparesWhatAnyoneHolds(t *testing.T) {
	if !testenv.Isolate(t) {
		return
	}
	h := newHost(t, fingerprint.Config{})
	asked := filepath.Join(t.TempDir(), "gc")
	h.install("modern", `case $CNI_COMMAND in
		VERSION) echo '{"cniVersion": "1.1.0", "supportedVersions": ["1.0.0", "1.1.0"]}';;
		ADD) echo '{"cniVersion": "1.1.0", "ips": [{"address": "10.1.0.2/24"}]}';;
		GC) cat >`+asked+`;; esac`)
	const conflist = `{"cniVersion": %q, "name": "n", "disableGC": %t,
		"plugins": [{"type": "modern", "ipam": {"type": "host-local", "subnet": "10.1.0.0/24"}}]}`
	for version, disabled := range map[string]bool{"1.0.0": false, "1.1.0": true} {
		h.write("n", fmt.Sprintf(conflist, version, disabled))
		h.collect(t.Context(), "cni/n")
		must.FileNotExists(t, asked)
	}
	h.write("n", `{"cniVersion": "1.1.0", "name": "n", "plugins": [{"type": "modern"}]}`) // Another runtime may share it.
	h.collect(t.Context(), "cni/n")
	must.FileNotExists(t, asked)

	h.write("n", fmt.Sprintf(conflist, "1.1.0", false))
	neighbour := newHost(t, fingerprint.Config{})
	neighbour.config.CNIConfigDir, neighbour.config.CNIPath = h.config.CNIConfigDir, h.config.CNIPath
	live := h.plan(allocation("cni/n"))
	gone := h.plan(allocation("cni/n"))
	neighbours := neighbour.plan(allocation("cni/n"))
	h.up(live)
	h.up(gone)
	neighbour.up(neighbours)
	must.NoError(t, h.Down(t.Context(), gone))
	h.sh(`cd /var/lib/cni; mkdir -p results networks/n; printf 'leased\r\neth0' >networks/n/10.1.0.9
		echo '{"kind": "cniCacheV1", "containerId": "cached", "ifName": "eth0", "networkName": "n"}' >results/n-cached-eth0`)

	h.collect(t.Context(), "cni/n")
	request, err := os.ReadFile(asked)
	must.NoError(t, err)
	for _, id := range []string{live.ContainerID, neighbours.ContainerID, "leased", "cached"} {
		must.StrContains(t, string(request), fmt.Sprintf(`{"containerID":%q,"ifname":"eth0"}`, id))
	}
	must.StrNotContains(t, string(request), gone.ContainerID)
}
