package command

import (
	"fmt"
	"strconv"

	structs "github.com/berth-scheduler/berth/nomad-structs"
)

// waiting says why a group's replicas find no place: check by check, how many
// nodes are ruled out and how many are left, and what would help.
func (p *printer) waiting(group string, replicas int, reasons []structs.RuledOut) {
	p.paintf(yellow, "Group %q: %s waiting; %s checked", group, count(replicas, "replica"), count(nodesIn(reasons), "node"))
	p.funnel(reasons)
}

func nodesIn(reasons []structs.RuledOut) (nodes int) {
	for _, step := range reasons {
		nodes += step.Nodes
	}
	return nodes
}

func (p *printer) funnel(reasons []structs.RuledOut) {
	left, reasonWidth := nodesIn(reasons), 0
	for _, step := range reasons {
		reasonWidth = max(reasonWidth, len(step.Reason))
	}
	width := len(strconv.Itoa(left))
	for _, step := range reasons {
		left -= step.Nodes
		lead := fmt.Sprintf("  %-*s  %*d ruled out, %*d left", reasonWidth, step.Reason, width, step.Nodes, width, left)
		p.linef("%s: %s", lead, step.Message)
		if step.Remedy != "" {
			p.linef("  %-*s  Remedy: %s", reasonWidth, "", step.Remedy)
		}
	}
}

// failures is waiting for each group of an evaluation or a plan.
func (p *printer) failures(groups map[string]*structs.AllocMetric) {
	for _, name := range sortedKeys(groups) {
		p.waiting(name, groups[name].CoalescedFailures+1, groups[name].Reasons)
	}
}
