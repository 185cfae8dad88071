package progress

import (
	"fmt"
	"strconv"

	"github.com/berth-scheduler/berth/command/internal/cli"
	structs "github.com/berth-scheduler/berth/nomad-structs"
)

// PrintWaiting says why a group's replicas find no place: check by check, how many
// nodes are ruled out and how many are left, and what would help.
func PrintWaiting(p *cli.Printer, group string, replicas int, reasons []structs.RuledOut) {
	p.Paintf(cli.Yellow, "Group %q: %s waiting; %s checked", group, cli.Count(replicas, "replica"), cli.Count(nodesIn(reasons), "node"))
	PrintReasons(p, reasons)
}

func nodesIn(reasons []structs.RuledOut) (nodes int) {
	for _, step := range reasons {
		nodes += step.Nodes
	}
	return nodes
}

func PrintReasons(p *cli.Printer, reasons []structs.RuledOut) {
	left, reasonWidth := nodesIn(reasons), 0
	for _, step := range reasons {
		reasonWidth = max(reasonWidth, len(step.Reason))
	}
	width := len(strconv.Itoa(left))
	for _, step := range reasons {
		left -= step.Nodes
		lead := fmt.Sprintf("  %-*s  %*d ruled out, %*d left", reasonWidth, step.Reason, width, step.Nodes, width, left)
		p.Linef("%s: %s", lead, step.Message)
		if step.Remedy != "" {
			p.Linef("  %-*s  Remedy: %s", reasonWidth, "", step.Remedy)
		}
	}
}

// PrintFailures is waiting for each group of an evaluation or a plan.
func PrintFailures(p *cli.Printer, groups map[string]*structs.AllocMetric) {
	for _, name := range cli.SortedKeys(groups) {
		PrintWaiting(p, name, groups[name].CoalescedFailures+1, groups[name].Reasons)
	}
}
