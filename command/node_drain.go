package command

import (
	"net/url"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/berth-scheduler/berth/internal/api"
	structs "github.com/berth-scheduler/berth/nomad-structs"
)

func newNodeDrainCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "drain [NODE]",
		Short: "Move all work off a node, or stop doing so",
		Long: `Close a node to new allocations and move its work elsewhere. Services move at the pace
of their migrate blocks, each replica only once there is room for it. Batch work may
finish. At the deadline all that is left is stopped. System jobs are stopped last.

Interrupting the command does not stop the drain.`,
		Example: `berth node drain -enable -deadline 10m 6ac7577a
			berth node drain -disable -self`,
		Args:              takes(0, 1),
		ValidArgsFunction: completes(api.SearchNodes),
	}
	flags := cmd.Flags()
	flags.Bool("enable", false, "Begin the drain, or change it")
	flags.Bool("disable", false, "Cancel the drain, and open the node again")
	flags.Bool("monitor", false, "Only watch a drain that is under way")
	flags.Duration("deadline", time.Hour, "When to stop whatever is left")
	flags.Bool("force", false, "Stop everything at once")
	flags.Bool("no-deadline", false, "Wait for as long as it takes")
	flags.Bool("ignore-system", false, "Leave system jobs running")
	flags.Bool("keep-ineligible", false, "With -disable, leave the node closed")
	flags.Bool("detach", false, "Return at once")
	flags.Bool("self", false, "Use the agent's own node")
	flags.Bool("yes", false, "Has no effect: the command asks no questions")
	flags.String("m", "", "A `message` to keep with the drain")
	flags.StringArray("meta", nil, "A `key=value` to keep with the drain; repeatable")
	addVerboseFlag(cmd)
	return connected(cmd, func(s *session, args []string) error {
		request, err := s.drainRequest()
		if err != nil {
			return err
		}
		node, err := s.findNode(args)
		if err != nil {
			return err
		}
		if !s.is("monitor") {
			if err := s.client.Put(s.ctx, "node/"+node.ID+"/drain", nil, request, nil); err != nil {
				return err
			}
		}
		if s.is("disable") {
			s.linef("Node %s (%s) is not draining", node.Name, s.id(node.ID))
			return nil
		}
		if s.is("enable") {
			s.linef("Node %s (%s) is draining", node.Name, s.id(node.ID))
		}
		if s.is("detach") {
			return nil
		}
		return s.followDrain(node)
	})
}

func (s *session) drainRequest() (request api.NodeDrainRequest, err error) {
	flags := s.cmd.Flags()
	given := func(names ...string) (n int) {
		for _, name := range names {
			if flags.Changed(name) && s.flag(name) != "false" {
				n++
			}
		}
		return n
	}
	deadline, _ := flags.GetDuration("deadline")
	switch {
	case given("enable", "disable", "monitor") != 1:
		return request, usageError(s.cmd, "use one of -enable, -disable and -monitor")
	case given("deadline", "force", "no-deadline") > 1:
		return request, usageError(s.cmd, "use at most one of -deadline, -force and -no-deadline")
	case !s.is("enable") && given("deadline", "force", "no-deadline", "ignore-system") > 0:
		return request, usageError(s.cmd, "-deadline, -force, -no-deadline and -ignore-system go with -enable")
	case deadline <= 0:
		return request, usageError(s.cmd, "the deadline must be positive: use -force or -no-deadline")
	case s.is("force"):
		deadline = -time.Second
	case s.is("no-deadline"):
		deadline = 0
	}
	request.MarkEligible, request.Meta = !s.is("keep-ineligible"), map[string]string{}
	if s.is("enable") {
		request.DrainSpec = &api.DrainSpec{Deadline: deadline, IgnoreSystemJobs: s.is("ignore-system")}
	}
	pairs, _ := flags.GetStringArray("meta")
	if message := s.flag("m"); message != "" {
		pairs = append(pairs, "message="+message)
	}
	for _, pair := range pairs {
		key, value, found := strings.Cut(pair, "=")
		if !found {
			return request, usageError(s.cmd, "-meta takes key=value, not %q", pair)
		}
		request.Meta[key] = value
	}
	return request, nil
}

func describeDrain(drain *api.DrainStrategy) string {
	switch {
	case drain == nil:
		return "false"
	case drain.ForceDeadline.IsZero():
		return "true, without a deadline"
	}
	return "true, with its deadline at " + timestamp(drain.ForceDeadline)
}

// followDrain tells of each allocation that leaves a node, until the drain is over.
func (s *session) followDrain(node *api.Node) (failure error) {
	told, explained := map[string]string{}, map[string]bool{}
	// A replacement that finds no room changes nothing on the node, hence the short wait.
	err := watch(s.ctx, s.client, "node/"+node.ID, url.Values{"wait": {"5s"}}, func(latest *api.Node) bool {
		node = latest
		var allocs []*api.Allocation
		allocs, failure = fetch[[]*api.Allocation](s, "node/"+node.ID+"/allocations", nil)
		for _, alloc := range allocs {
			phase := "is still running"
			if alloc.Released {
				phase = "has left"
			} else if alloc.DesiredStatus == structs.AllocDesiredStop {
				phase = "is stopping"
			}
			if was, known := told[alloc.ID]; was != phase && (known || !alloc.Released) {
				s.linef("  %s %s %s", s.id(alloc.ID), alloc.Name, phase)
			}
			told[alloc.ID] = phase
		}
		if failure == nil && node.Drain {
			failure = s.explainStayers(allocs, explained)
		}
		return failure != nil || !node.Drain
	})
	switch {
	case err != nil:
		return err
	case failure != nil:
		return failure
	case node.LastDrain != nil && node.LastDrain.Status == structs.DrainComplete:
		s.paintf(green, "Drain complete. Open the node again with: %s", s.hint("node eligibility -enable", s.id(node.ID)))
	default:
		s.linef("The node is not draining")
	}
	return nil
}

// explainStayers says, once for each job, why services cannot leave a draining node.
func (s *session) explainStayers(allocs []*api.Allocation, explained map[string]bool) error {
	for _, alloc := range allocs {
		job := alloc.Namespace + "/" + alloc.JobID
		if explained[job] || alloc.ClientStatus != structs.AllocClientRunning ||
			alloc.DesiredStatus != structs.AllocDesiredRun || alloc.Job.Type != structs.JobTypeService {
			continue
		}
		query := url.Values{"namespace": {alloc.Namespace}, "status": {structs.EvalStatusBlocked}}
		blocked, err := fetch[[]*api.Evaluation](s, api.JobPath(alloc.JobID)+"/evaluations", query)
		if err != nil {
			return err
		}
		if explained[job] = len(blocked) > 0; explained[job] {
			s.paintf(yellow, "Job %q stays until there is room elsewhere, or until the drain's deadline:", alloc.JobID)
			s.failures(blocked[0].FailedTGAllocs)
		}
	}
	return nil
}
