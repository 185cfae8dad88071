package check

import (
	"net/netip"
	"testing"

	"github.com/berth-scheduler/berth/client/internal/network/reach"
	"github.com/berth-scheduler/berth/client/internal/network/reach/reachtest"
	"github.com/berth-scheduler/berth/internal/testenv"
	structs "github.com/berth-scheduler/berth/nomad-structs"
)

func TestACheckHasItsJobsReach(t *testing.T) {
	if !testenv.Isolate(t) {
		return
	}
	own, onHost := reachtest.Network(t), reachtest.Listen(t, reach.Network{})
	spec := aimedAt(onHost, block{Type: "tcp"})
	for _, spec.Host = range []string{"127.0.0.1", "localhost", "0.0.0.0"} {
		spec.Network = own
		expect(t, spec, structs.ServiceCritical, "connection refused")
		spec.Network = reach.Network{Contained: true}
		expect(t, spec, structs.ServiceCritical, "the node's loopback")
	}
	spec.Host = "localhost"
	spec.Network = own
	spec.Published = []netip.AddrPort{netip.MustParseAddrPort(onHost.Addr().String())}
	expect(t, spec, structs.ServicePassing, "ok")

	spec = aimedAt(reachtest.Listen(t, own), block{Type: "tcp"})
	spec.Host, spec.Network = reachtest.Name, own
	expect(t, spec, structs.ServicePassing, "ok")
}
