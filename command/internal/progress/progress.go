// Package progress follows an evaluation or a deployment, and says why allocations wait.
package progress

import (
	"cmp"
	"context"
	"fmt"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/berth-scheduler/berth/command/internal/cli"
	"github.com/berth-scheduler/berth/internal/api"
	apiclient "github.com/berth-scheduler/berth/internal/api/client"
	structs "github.com/berth-scheduler/berth/nomad-structs"
)

const (
	defaultStartWait = 30 * time.Second
	// maxNarrated is how many allocations get lines of their own. More are counted.
	MaxReported = 20
)

// The exit codes of a command that follows an evaluation.
const (
	exitFailed  cli.ExitCode = 1
	exitWaiting cli.ExitCode = 2
)

func AddProgressFlags(cmd *cobra.Command) {
	cmd.Flags().Bool("detach", false, "Print the evaluation's ID and return at once")
	AddWaitFlag(cmd)
	cli.AddVerboseFlag(cmd)
}

func AddWaitFlag(cmd *cobra.Command) {
	cmd.Flags().Duration("wait", defaultStartWait, "How long to wait for placed allocations to start and, if given, for their deployment")
}

// Watch reads a path, and again after each change, until done says so or ctx ends.
func Watch[T any](ctx context.Context, client apiclient.Client, path string, query url.Values, done func(T) bool) error {
	for {
		var value T
		meta, err := client.Get(ctx, path, query, &value)
		if err != nil || done(value) {
			return err
		}
		query.Set("index", strconv.FormatUint(meta.Index, 10))
	}
}

func AwaitEval(s *cli.Session, id string) (eval *api.Evaluation, err error) {
	err = Watch(s.Ctx, s.Client, "evaluation/"+id, url.Values{}, func(latest *api.Evaluation) bool {
		eval = latest
		return eval.Status != structs.EvalStatusPending
	})
	if err != nil {
		return nil, fmt.Errorf("following evaluation %s: %w", cli.ShortID(id), err)
	}
	return eval, nil
}

// Follow tells what comes of an evaluation, until its allocations have started.
func Follow(s *cli.Session, evalID string) error {
	if s.Is("detach") {
		s.Linef("Evaluation ID: %s", evalID)
		return nil
	}
	eval, err := AwaitEval(s, evalID)
	if err != nil {
		return err
	}
	wait, _ := s.Cmd.Flags().GetDuration("wait") // declared with the other progress flags
	p := &progress{Session: s, eval: eval, began: time.Now(), printed: map[string]*printed{}}
	if err := p.awaitStart(wait); err != nil {
		return err
	}
	return p.followRollout(p.conclude(wait))
}

// progress reports on the allocations of one evaluation.
type progress struct {
	*cli.Session
	eval      *api.Evaluation
	allocs    []*api.AllocationStub
	printed   map[string]*printed // by allocation ID
	began     time.Time
	lastTally string
	lastTime  time.Time
}

// printed is what has been printed of one allocation.
type printed struct {
	status string
	events map[string]int64 // the time of the last one, by task
}

func (p *progress) awaitStart(wait time.Duration) error {
	path, query := "evaluation/"+p.eval.ID+"/allocations", url.Values{"resources": {"true"}}
	placed, err := cli.Fetch[[]*api.AllocationStub](p.Session, path, query)
	if err != nil {
		return err
	}
	settled := p.update(placed)
	PrintFailures(p.Printer, p.eval.FailedTGAllocs)
	if settled {
		return nil
	}
	ctx, cancel := context.WithTimeout(p.Ctx, wait)
	defer cancel()
	err = Watch(ctx, p.Client, path, query, func(allocs []*api.AllocationStub) bool {
		if p.update(allocs) {
			return true
		}
		// A long list changes all the time and is costly to send.
		select {
		case <-ctx.Done():
		case <-time.After(time.Duration(len(allocs)) * 100 * time.Microsecond):
		}
		return false
	})
	if ctx.Err() != nil {
		return p.Ctx.Err()
	}
	return err
}

// update prints what is new, and reports whether nothing is pending any more.
func (p *progress) update(allocs []*api.AllocationStub) bool {
	slices.SortStableFunc(allocs, func(a, b *api.AllocationStub) int {
		return cmp.Or(cmp.Compare(a.TaskGroup, b.TaskGroup), cmp.Compare(len(a.Name), len(b.Name)), cmp.Compare(a.Name, b.Name))
	})
	p.allocs = allocs
	settled := p.countOf(structs.AllocClientPending) == 0
	if len(allocs) <= MaxReported || p.Verbose {
		for _, alloc := range allocs {
			p.report(alloc)
		}
		return settled
	}
	for _, alloc := range allocs {
		if alloc.ClientStatus == structs.AllocClientFailed && (len(p.printed) < MaxReported || p.printed[alloc.ID] != nil) {
			p.report(alloc)
		}
	}
	if tally := p.tally(); !settled && tally != p.lastTally && time.Since(p.lastTime) > time.Second {
		p.Linef("%s placed: %s", cli.Count(len(allocs), "allocation"), tally)
		p.lastTally, p.lastTime = tally, time.Now()
	}
	return settled
}

func (p *progress) report(alloc *api.AllocationStub) {
	say := func(c cli.Color, format string, args ...any) {
		p.Paintf(c, "  %s %s %s", p.ID(alloc.ID), alloc.Name, fmt.Sprintf(format, args...))
	}
	shown := p.printed[alloc.ID]
	if shown == nil {
		shown = &printed{status: structs.AllocClientPending, events: map[string]int64{}}
		p.printed[alloc.ID] = shown
		if alloc.CreateIndex < p.eval.CreateIndex {
			say(cli.Plain, "updated in place on %s", alloc.NodeName)
			shown.status = alloc.ClientStatus
			return
		}
		say(cli.Plain, "placed on %s (%s)", alloc.NodeName, p.ID(alloc.NodeID))
	}
	for _, task := range cli.SortedKeys(alloc.TaskStates) {
		for _, event := range alloc.TaskStates[task].Events {
			if event.Time > shown.events[task] && alloc.CreateIndex >= p.eval.CreateIndex && isTrouble(event) {
				say(cli.Yellow, "task %q: %s: %s", task, event.Type, event.DisplayMessage)
				shown.events[task] = event.Time
			}
		}
	}
	if shown.status == alloc.ClientStatus {
		return
	}
	shown.status = alloc.ClientStatus
	switch shown.status {
	case structs.AllocClientRunning:
		say(cli.Green, "started%s", whereabouts(alloc))
	case structs.AllocClientComplete:
		say(cli.Green, "complete")
	case structs.AllocClientPending:
		say(cli.Yellow, "pending again")
	default:
		say(cli.Red, "%s: %s", alloc.ClientStatus, cmp.Or(alloc.ClientDescription, alloc.DesiredDescription))
	}
}

func isTrouble(event *structs.TaskEvent) bool {
	return event.FailsTask || event.ExitCode != 0 || event.Signal != 0 ||
		strings.Contains(event.Type, "Fail") || strings.Contains(event.Type, "Restarting")
}

// whereabouts returns an allocation's address and ports as the end of a sentence.
func whereabouts(alloc *api.AllocationStub) string {
	var places []string
	if status := alloc.NetworkStatus; status != nil {
		for _, address := range slices.Compact([]string{status.Address, status.AddressIPv6}) {
			if address != "" {
				places = append(places, "address "+address)
			}
		}
	}
	for _, port := range alloc.AllocatedResources.Shared.Ports {
		places = append(places, port.Label+" "+PortRoute(port))
	}
	if len(places) == 0 {
		return ""
	}
	return ": " + strings.Join(places, ", ")
}

func PortRoute(port api.PortMapping) string {
	if port.Unmapped {
		return fmt.Sprintf("%d on its own address (not mapped)", cmp.Or(max(port.To, 0), port.Value))
	}
	if port.To > 0 {
		return fmt.Sprintf("%s -> %d", port.HostAddress(), port.To)
	}
	return port.HostAddress()
}

func (p *progress) countOf(status string) (n int) {
	for _, alloc := range p.allocs {
		if alloc.ClientStatus == status {
			n++
		}
	}
	return n
}

func (p *progress) tally() string {
	var parts []string
	for _, status := range []string{
		structs.AllocClientRunning, structs.AllocClientComplete, structs.AllocClientPending,
		structs.AllocClientFailed, structs.AllocClientLost,
	} {
		if n := p.countOf(status); n > 0 {
			parts = append(parts, fmt.Sprintf("%d %s", n, status))
		}
	}
	return strings.Join(parts, ", ")
}

func (p *progress) first(status string) string {
	i := slices.IndexFunc(p.allocs, func(alloc *api.AllocationStub) bool { return alloc.ClientStatus == status })
	return p.ID(p.allocs[i].ID)
}

func (p *progress) conclude(wait time.Duration) error {
	waiting := 0
	for _, failure := range p.eval.FailedTGAllocs {
		waiting += failure.CoalescedFailures + 1
	}
	outcome := p.tally()
	if waiting > 0 {
		outcome = strings.TrimPrefix(fmt.Sprintf("%s, %d waiting", outcome, waiting), ", ")
	}
	p.Paintf(cli.Bold, "Job %q: %s", p.eval.JobID, cmp.Or(outcome, "no new allocation is needed"))
	if p.countOf(structs.AllocClientPending) > 0 {
		p.Linef("Stopped watching after %s; pending allocations go on starting. See: %s",
			wait, p.Hint("alloc status", p.first(structs.AllocClientPending)))
	}
	failed := p.countOf(structs.AllocClientFailed) > 0
	if failed {
		p.Linef("See why with: %s", p.Hint("alloc status", p.first(structs.AllocClientFailed)))
	}
	switch {
	case waiting > 0:
		p.Linef("Waiting replicas start by themselves once there is room. Ask again with: %s", p.Hint("job explain", p.eval.JobID))
		return exitWaiting
	case failed && (p.eval.Type == structs.JobTypeService || p.eval.Type == structs.JobTypeSystem):
		// A batch job's fate is not part of submitting it, however soon it is known.
		return exitFailed
	}
	return nil
}
