package e2e

import (
	"testing"

	"github.com/shoenig/test/must"

	"github.com/berth-scheduler/berth/internal/testenv"
)

func TestNodeMetaSteersPlacement(t *testing.T) {
	nomad := testenv.Program(t, "nomad")
	if !isolated(t) {
		return
	}
	c := newCluster(t, 1, 2).start()
	server, chosen, other := c.servers[0], c.clients[0], c.clients[1]
	server.submit(job{name: "racked", group: "constraint {\nattribute = \"${meta.rack}\"\nvalue = \"r7\"\n}"})
	server.shows("ConstraintNotMet", "job", "explain", "racked")

	other.berth("node", "meta", "apply", "-node-id", "client1", "rack=r7", "row=3")
	must.Eq(t, chosen.nodeID(), server.await("racked", "running", 1)[0].NodeID)
	chosen.succeed(nomad, "node", "meta", "apply", "-unset", "row")
	must.Eq(t, "map[rack:r7]\n", chosen.berth("node", "meta", "read", "-t", "{{.Meta}}"))
	must.StrContains(t, server.succeed(nomad, "node", "meta", "read", "-node-id", chosen.nodeID()), "rack = r7")
	must.StrContains(t, other.berth("node", "meta", "read"), "no meta")
}
