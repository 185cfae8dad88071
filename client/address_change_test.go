//go:build linux

package client_test

import (
	"net/netip"
	"os/exec"
	"testing"
	"time"

	"github.com/shoenig/test/must"

	"github.com/berth-scheduler/berth/internal/testenv"
	structs "github.com/berth-scheduler/berth/nomad-structs"
)

func TestTasksThatUseAPortsAddressFollowIt(t *testing.T) {
	if !testenv.Isolate(t) {
		return
	}
	must.NoError(t, exec.Command(testenv.Program(t, "ip"), "address", "add", "127.0.0.2/8", "dev", "lo").Run())
	n := startNode(t)
	named := shell("named", `echo $NOMAD_IP_http >> local/seen; `+idle)
	templated := shell("templated", `cat local/address >> local/seen; `+idle)
	templated.Templates = []*structs.Template{{
		EmbeddedTmpl: "{{env \"NOMAD_IP_http\"}}\n", DestPath: "local/address", ChangeMode: "restart", Splay: new(time.Duration(0)),
	}}
	alloc := newAlloc(service, named, templated, shell("other", notePID+idle))
	portAt := func(address string) []structs.AllocatedPort {
		return []structs.AllocatedPort{{Label: "http", Value: 20000, HostIPs: []netip.Addr{netip.MustParseAddr(address)}}}
	}
	alloc.Ports = portAt("127.0.0.1")
	n.assign(alloc)
	n.words(alloc, "named/local/seen", 1)
	n.words(alloc, "templated/local/seen", 1)
	pid := n.words(alloc, "alloc/pids", 1)[0]

	moved := *alloc
	moved.Ports = portAt("127.0.0.2")
	n.assign(&moved)
	for _, task := range []string{"named", "templated"} {
		must.Eq(t, []string{"127.0.0.1", "127.0.0.2"}, n.words(alloc, task+"/local/seen", 2), must.Sprint(task))
	}
	must.True(t, alive(pid))
}
