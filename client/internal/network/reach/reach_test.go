package reach

import (
	"net/netip"
	"testing"

	"github.com/shoenig/test/must"

	structs "github.com/berth-scheduler/berth/nomad-structs"
)

// TestAdmit connects nowhere.
func TestAdmit(t *testing.T) {
	for address, want := range map[string][2]bool{ // on the host, and contained
		"169.254.169.254": {}, "::ffff:169.254.170.2": {}, "fe80::1%eth0": {}, "fd00:ec2::254": {}, "fd00:ec2::23%eth0": {}, "100.100.100.200": {},
		"127.0.0.1": {true}, "127.8.8.8": {true}, "::1": {true}, "::ffff:127.0.0.1": {true}, "0.0.0.0": {true}, "::": {true},
		"10.0.0.1": {true, true}, "fd00::1": {true, true}, "192.0.2.1": {true, true},
	} {
		to := netip.MustParseAddr(address)
		must.Eq(t, want, [2]bool{Network{}.Admit(to) == nil, Network{Contained: true}.Admit(to) == nil}, must.Sprint(address))
	}
}

func TestAGroupIsContainedIfNoTaskIsOnTheHostsNetwork(t *testing.T) {
	container := &structs.Task{Driver: "docker"}
	hosted := &structs.Task{Driver: "docker", Config: map[string]any{"network_mode": "host"}}
	contained := func(namespace string, tasks ...*structs.Task) bool {
		return Of(&structs.TaskGroup{Tasks: tasks}, namespace, "").Contained
	}
	must.True(t, contained("", container))
	must.False(t, contained("", container, hosted))
	must.False(t, contained("", container, &structs.Task{Driver: "exec"}))
	must.False(t, contained("/run/netns/a", container))
}
