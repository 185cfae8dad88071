package node

import (
	"bufio"
	"fmt"
	"net/url"

	"github.com/spf13/cobra"

	"github.com/berth-scheduler/berth/command/internal/cli"
	"github.com/berth-scheduler/berth/internal/api"
	structs "github.com/berth-scheduler/berth/nomad-structs"
)

func newNodePurgeCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "purge NODE",
		Short: "Forget a node that is gone for good, and free what it held",
		Long: "Forget a node that is gone for good, and free its addresses and its CIDRs for others.\n" +
			"Make sure that the machine is off: tasks that still run there keep using those addresses.\n" +
			"A purged node that returns stops everything before it takes new work.",
		Example:           "berth node purge 6ac7577a",
		Args:              cli.Takes(1, 1),
		ValidArgsFunction: cli.Completes(api.SearchNodes),
	}
	cmd.Flags().Bool("yes", false, "Do not ask, even if the node is up or holds something")
	cli.AddVerboseFlag(cmd)
	return cli.Connected(cmd, func(s *cli.Session, args []string) error {
		node, err := s.FindNode(args)
		if err != nil {
			return err
		}
		allocs, err := cli.Fetch[[]*api.Allocation](s, "node/"+node.ID+"/allocations", url.Values{"task_groups": {"false"}})
		if err != nil {
			return err
		}
		name := fmt.Sprintf("%s (%s)", node.Name, cli.ShortID(node.ID))
		if risky := explainPurge(s, name, node, allocs); risky && !s.Is("yes") {
			agreed, answered := s.Confirm(bufio.NewReader(cmd.InOrStdin()), "Purge node "+name+"?")
			if !answered {
				return fmt.Errorf("node %s was not purged: answer the question, or use -yes", name)
			}
			if !agreed {
				s.Linef("Node %s was not purged", name)
				return nil
			}
		}
		if err := s.Client.Put(s.Ctx, "node/"+node.ID+"/purge", nil, nil, nil); err != nil {
			return err
		}
		s.Linef("Node %s purged", name)
		return nil
	})
}

// explainPurge says what purging a node frees, and reports whether that can do harm.
func explainPurge(s *cli.Session, name string, node *api.Node, allocs []*api.Allocation) (risky bool) {
	s.Linef("Node %s is %s", name, node.Status)
	if len(node.CIDRs) > 0 {
		s.Linef("Purging frees its CIDRs: %s", joinAll(node.CIDRs))
	}
	held := heldTable(s, allocs)
	s.Section("Purging frees what these allocations hold", held)
	holds, down := len(held) > 1, node.Status == structs.NodeStatusDown
	if holds {
		s.Linef("")
	}
	switch {
	case !down:
		s.Warn("the node is not down: it will stop all its allocations, then join again")
	case holds:
		s.Warn("if the machine is only cut off, its tasks still run, and their addresses will be in use twice")
	}
	return holds || !down
}
