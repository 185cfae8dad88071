package network

import (
	"testing"

	"github.com/shoenig/test/must"

	"github.com/berth-scheduler/berth/fingerprint"
	"github.com/berth-scheduler/berth/internal/testenv"
	structs "github.com/berth-scheduler/berth/nomad-structs"
)

func TestBandwidthIsLimitedAndRestored(t *testing.T) {
	t.Parallel()
	if !testenv.Isolate(t) {
		return
	}
	testenv.Program(t, "tc")
	h := newHost(t, fingerprint.Config{})
	alloc := allocation("bridge")
	alloc.Group().Networks[0].Bandwidth = &structs.Bandwidth{Ingress: "200Mbit", Egress: "50Gbit"}
	w := h.watch(alloc, TasksManage)
	serve(t, w.NamespacePath, 80)
	mustBeLimited := func() {
		t.Helper()
		call(t, "", "tcp", w.address()+":80")
		must.StrContains(t, w.in("tc qdisc show dev eth0"), "rate 50Gbit")
		queue := w.in("tc -s qdisc show dev ifb-eth0")
		must.StrContains(t, queue, "rate 200Mbit")
		must.StrNotContains(t, queue, "Sent 0 bytes")
		must.Eq(t, "", w.in("ip -o address show dev ifb-eth0"))
	}
	mustBeLimited()
	must.Eq(t, "", w.repairs)
	for _, damage := range []string{
		"tc qdisc del dev eth0 root",
		"tc qdisc del dev eth0 root; tc qdisc add dev eth0 root handle 1: htb",
		"tc qdisc change dev ifb-eth0 root handle 1: tbf rate 1gbit burst 1m limit 2m",
		"tc qdisc del dev eth0 ingress",
		"ip link delete ifb-eth0",
	} {
		w.in(damage)
		w.awaitRepair("restored the limits on its bandwidth")
		mustBeLimited()
	}
	w.in("ip link delete eth0")
	w.awaitRepair("attached it again")
	mustBeLimited()
	w.down()
	h.mustBeClean()
}
