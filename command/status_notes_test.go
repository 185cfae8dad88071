package command

import (
	"strings"
	"testing"

	"github.com/shoenig/test/must"

	"github.com/berth-scheduler/berth/command/internal/alloc"
	"github.com/berth-scheduler/berth/command/internal/cli"
	"github.com/berth-scheduler/berth/command/internal/node"
	"github.com/berth-scheduler/berth/internal/api"
	"github.com/berth-scheduler/berth/internal/frontend/httpapi/apitest"
	structs "github.com/berth-scheduler/berth/nomad-structs"
)

func TestStatusExplainsWhatHoldsThingsUp(t *testing.T) {
	var output strings.Builder
	s := &cli.Session{Printer: &cli.Printer{Out: &output}}
	node.Explain(s, &api.Node{Status: structs.NodeStatusReady}, nil)
	alloc.Explain(s, &api.Allocation{ClientStatus: structs.AllocClientLost, Vacated: true, Released: true})
	must.Eq(t, "", output.String())

	node.Explain(s, &api.Node{Status: structs.NodeStatusInitializing, CIDRNotAvailable: true}, nil)
	alloc.Explain(s, &api.Allocation{ClientStatus: structs.AllocClientUnknown})
	for _, want := range []string{"takes no work until", "CIDRNotAvailable: ", "Remedy: ", "Its node is silent"} {
		must.StrContains(t, output.String(), want)
	}
}

func TestSuccessorNamesWhatItWaitsFor(t *testing.T) {
	node := apitest.Node(1)
	startCluster(t).AddPassive(t, node)
	berthWithInput(t, webJob, 0, "job run -wait 1ms -")
	first := strings.TrimSpace(berth(t, 0, "alloc status -t {{range.}}{{.ID}}{{end}}"))
	berth(t, 0, "alloc stop -wait 1ms "+first)
	successor := berth(t, 0, "alloc status -t {{.NextAllocation}} "+first)
	berth(t, 0, "alloc status "+successor, "It starts once "+cli.ShortID(first), node.Name)
}
