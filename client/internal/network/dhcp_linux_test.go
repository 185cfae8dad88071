package network

import (
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"github.com/shoenig/test/must"

	"github.com/berth-scheduler/berth/fingerprint"
	"github.com/berth-scheduler/berth/internal/testenv"
)

// daemon runs a command until it is stopped or the test ends.
func (h *host) daemon(command string, files ...*os.File) (stop func()) {
	cmd := exec.Command("sh", "-c", command)
	cmd.ExtraFiles = files
	must.NoError(h.t, cmd.Start())
	stop = sync.OnceFunc(func() {
		_ = cmd.Process.Kill()
		_ = cmd.Wait()
	})
	h.t.Cleanup(stop)
	return stop
}

// serveDHCP has the outside machine lease one address.
func (h *host) serveDHCP(address string) (stop func(), log string) {
	dir := h.t.TempDir()
	settings := "interface eth0\nstart " + address + "\nend " + address + "\noption subnet 255.255.255.0\nlease_file /dev/null\n"
	must.NoError(h.t, os.WriteFile(filepath.Join(dir, "conf"), []byte(settings), 0o600))
	stop = h.daemon("exec nsenter --net=" + outside + " busybox udhcpd -f -a 1 " + dir + "/conf 2>" + dir + "/log")
	h.await(func() bool { return strings.Contains(h.sh("nsenter --net="+outside+" ss -lun"), ":67 ") })
	return stop, filepath.Join(dir, "log")
}

func TestDHCPNetworkIsReadyOnlyAfterALease(t *testing.T) {
	if !testenv.Isolate(t) {
		return
	}
	testenv.Program(t, "busybox")
	h := newHost(t, fingerprint.Config{})
	h.addOutside()
	problems := h.problems()
	h.daemon("exec " + h.real + "/dhcp daemon -socketpath /run/dhcp.sock")
	const dhcp = `"ipam": {"type": "dhcp", "daemonSocketPath": "/run/dhcp.sock"}`
	h.write("n", `{"cniVersion": "0.3.1", "name": "n", "type": "macvlan", "master": "uplink", `+dhcp+`}`)
	h.install("refuser", `[ $CNI_COMMAND != ADD ] || { echo '{"code": 999, "msg": "no more tries"}'; exit 1; }`)
	h.write("dead", `{"cniVersion": "0.3.1", "name": "dead", "type": "refuser", `+dhcp+`}`)
	problem := func() string {
		w, err := fingerprint.New(h.config, nil, fingerprint.Allocations{AwaitsLease: h.AwaitsLease})
		must.NoError(t, err)
		return w.Node().Network("cni/n").Problem
	}
	h.background(h.RetryClosed)
	h.await(func() bool { return strings.Contains(problem(), "has had no lease yet") })
	h.await(func() bool { return strings.Contains(h.sh("cat /proc/self/mounts"), h.trialsDir()) })
	must.True(t, h.AwaitsLease("cni/n", string(h.currentConfig("cni/n")), false))

	_, log := h.serveDHCP("192.0.2.50")
	h.await(func() bool { return problem() == "" })
	must.StrContains(t, h.sh("cat "+log), "ACK")
	must.MapEmpty(t, problems())
	h.mustBeClean()

	must.False(t, h.AwaitsLease("cni/dead", "in use", true))
	h.await(func() bool { return !h.AwaitsLease("cni/dead", "changed", false) })
	must.StrContains(t, problems()["cni/dead"], "no more tries")
}

func TestRestartedDHCPDaemonTakesUpTheLease(t *testing.T) {
	if !testenv.Isolate(t) {
		return
	}
	testenv.Program(t, "busybox")
	h := newHost(t, fingerprint.Config{})
	h.addOutside()
	// The socket outlasts the daemon, as under systemd.
	listener, err := net.ListenUnix("unix", &net.UnixAddr{Name: "/run/dhcp.sock"})
	must.NoError(t, err)
	defer listener.Close()
	socket, err := listener.File()
	must.NoError(t, err)
	defer socket.Close()
	command := "LISTEN_PID=$$ LISTEN_FDS=1 exec " + h.real + "/dhcp daemon"
	stopServer, log := h.serveDHCP("192.0.2.50")
	stop := h.daemon(command, socket)
	h.write("n", `{"cniVersion": "0.3.1", "name": "n", "type": "macvlan", "master": "uplink",
		"ipam": {"type": "dhcp", "daemonSocketPath": "/run/dhcp.sock"}}`)
	w := h.watch(allocation("cni/n"), TasksMay)
	must.Eq(t, "1\n", h.sh("grep -c ACK "+log))

	stop()
	stop = h.daemon(command, socket)
	w.in("ip link set eth0 alias changed") // It looks at once.
	w.awaitRepair("renewed its lease")
	must.Eq(t, "2\n", h.sh("grep -c ACK "+log))

	w.stop()
	stop()
	stopServer()
	h.serveDHCP("192.0.2.51")
	h.daemon(command, socket)
	w.begin(TasksMay)
	w.awaitCondition("lease ran out")
}
