package node

import (
	"fmt"

	"github.com/berth-scheduler/berth/command/internal/cli"
	"github.com/berth-scheduler/berth/command/internal/progress"
	"github.com/berth-scheduler/berth/internal/api"
	structs "github.com/berth-scheduler/berth/nomad-structs"
)

// showDrainHolds says what a node's drain waits for.
func showDrainHolds(s *cli.Session, node *api.Node) {
	if node.DrainStrategy == nil || len(node.DrainStrategy.Holds) == 0 {
		return
	}
	s.Heading("The Drain Waits For")
	newHoldPrinter(s).print(node.DrainStrategy.Holds)
}

// holdPrinter prints a drain's holds, and later only what has changed.
type holdPrinter struct {
	*cli.Session
	last      map[string]string // by allocation
	explained map[string]bool   // the advice that has been given
}

func newHoldPrinter(s *cli.Session) *holdPrinter {
	return &holdPrinter{Session: s, last: map[string]string{}, explained: map[string]bool{}}
}

func (p *holdPrinter) print(holds []structs.DrainHold) {
	for _, hold := range holds {
		text := fmt.Sprintf("%s: %s", hold.Cause, hold.Message)
		if p.last[hold.AllocID] == text {
			continue
		}
		p.last[hold.AllocID] = text
		p.Linef("  %s %s %s", p.ID(hold.AllocID), hold.AllocName, text)
		advice := fmt.Sprint(hold.Namespace, hold.JobID, hold.Remedy, hold.Reasons)
		if p.explained[advice] {
			continue
		}
		p.explained[advice] = true
		if hold.Remedy != "" {
			p.Paintf(cli.Yellow, "    Remedy: %s", hold.Remedy)
		}
		if hold.Cause == structs.DrainNoRoom && hold.JobID != "" {
			p.Paintf(cli.Yellow, "Job %q stays until there is room elsewhere:", hold.JobID)
			progress.PrintReasons(p.Printer, hold.Reasons)
		}
	}
}

// printLeavers tells of the allocations that no longer hold the drain.
func (p *holdPrinter) printLeavers(before, now []structs.DrainHold) {
	remains := map[string]bool{}
	for _, hold := range now {
		remains[hold.AllocID] = true
	}
	for _, hold := range before {
		if !remains[hold.AllocID] {
			p.Linef("  %s %s has left", p.ID(hold.AllocID), hold.AllocName)
		}
	}
}
