package node

import (
	"net/url"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/berth-scheduler/berth/command/internal/cli"
	"github.com/berth-scheduler/berth/command/internal/progress"
	"github.com/berth-scheduler/berth/internal/api"
	structs "github.com/berth-scheduler/berth/nomad-structs"
)

func newNodeDrainCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "drain [NODE]",
		Short: "Move all work off a node, or stop doing so",
		Long: `Close a node to new allocations and move its work elsewhere. Services move at the pace
of their migrate blocks, each replica only once there is room for it. Batch work may
finish. At the deadline all that is left is stopped. System jobs and CSI plugins are
stopped last. The command says what holds each allocation that has yet to leave.

Interrupting the command does not stop the drain.`,
		Example: `berth node drain -enable -deadline 10m 6ac7577a
			berth node drain -disable -self`,
		Args:              cli.Takes(0, 1),
		ValidArgsFunction: cli.Completes(api.SearchNodes),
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
	cli.AddVerboseFlag(cmd)
	return cli.Connected(cmd, func(s *cli.Session, args []string) error {
		request, err := drainRequest(s)
		if err != nil {
			return err
		}
		node, err := s.FindNode(args)
		if err != nil {
			return err
		}
		if !s.Is("monitor") {
			if err := s.Client.Put(s.Ctx, "node/"+node.ID+"/drain", nil, request, nil); err != nil {
				return err
			}
		}
		if s.Is("disable") {
			s.Linef("Node %s (%s) is not draining", node.Name, s.ID(node.ID))
			return nil
		}
		if s.Is("enable") {
			s.Linef("Node %s (%s) is draining", node.Name, s.ID(node.ID))
		}
		if s.Is("detach") {
			return nil
		}
		return followDrain(s, node)
	})
}

func drainRequest(s *cli.Session) (request api.NodeDrainRequest, err error) {
	flags := s.Cmd.Flags()
	given := func(names ...string) (n int) {
		for _, name := range names {
			if flags.Changed(name) && s.Flag(name) != "false" {
				n++
			}
		}
		return n
	}
	deadline, _ := flags.GetDuration("deadline")
	switch {
	case given("enable", "disable", "monitor") != 1:
		return request, cli.UsageError(s.Cmd, "use one of -enable, -disable and -monitor")
	case given("deadline", "force", "no-deadline") > 1:
		return request, cli.UsageError(s.Cmd, "use at most one of -deadline, -force and -no-deadline")
	case !s.Is("enable") && given("deadline", "force", "no-deadline", "ignore-system") > 0:
		return request, cli.UsageError(s.Cmd, "-deadline, -force, -no-deadline and -ignore-system go with -enable")
	case deadline <= 0:
		return request, cli.UsageError(s.Cmd, "the deadline must be positive: use -force or -no-deadline")
	case s.Is("force"):
		deadline = -time.Second
	case s.Is("no-deadline"):
		deadline = 0
	}
	request.MarkEligible, request.Meta = !s.Is("keep-ineligible"), map[string]string{}
	if s.Is("enable") {
		request.DrainSpec = &api.DrainSpec{Deadline: deadline, IgnoreSystemJobs: s.Is("ignore-system")}
	}
	pairs, _ := flags.GetStringArray("meta")
	if message := s.Flag("m"); message != "" {
		pairs = append(pairs, "message="+message)
	}
	for _, pair := range pairs {
		key, value, found := strings.Cut(pair, "=")
		if !found {
			return request, cli.UsageError(s.Cmd, "-meta takes key=value, not %q", pair)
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
	return "true, with its deadline at " + cli.Timestamp(drain.ForceDeadline)
}

// followDrain tells what holds each allocation on a node, until the drain is over.
func followDrain(s *cli.Session, node *api.Node) error {
	printer := newHoldPrinter(s)
	var holds []structs.DrainHold
	// What happens to a replacement changes nothing on the node, hence the short wait.
	err := progress.Watch(s.Ctx, s.Client, "node/"+node.ID, url.Values{"wait": {"2s"}}, func(latest *api.Node) bool {
		node = latest
		if node.DrainStrategy == nil {
			return true
		}
		printer.printLeavers(holds, node.DrainStrategy.Holds)
		holds = node.DrainStrategy.Holds
		printer.print(holds)
		return false
	})
	switch {
	case err != nil:
		return err
	case node.LastDrain != nil && node.LastDrain.Status == structs.DrainComplete:
		printer.printLeavers(holds, nil)
		s.Paintf(cli.Green, "Drain complete. Open the node again with: %s", s.Hint("node eligibility -enable", s.ID(node.ID)))
	default:
		s.Linef("The node is not draining")
	}
	return nil
}
