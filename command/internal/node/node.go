// Package node has the commands for nodes.
package node

import (
	"github.com/spf13/cobra"

	"github.com/berth-scheduler/berth/command/internal/access"
	"github.com/berth-scheduler/berth/command/internal/cli"
	"github.com/berth-scheduler/berth/internal/api"
	structs "github.com/berth-scheduler/berth/nomad-structs"
)

func Command() *cobra.Command {
	return cli.NewGroup("node", "Look at nodes and manage them",
		newNodeStatusCommand(),
		newNodeDrainCommand(),
		newNodeEligibilityCommand(),
		newNodeIntroCommand(),
		newNodeManageCommand(),
		newNodeMetaCommand(),
		newNodePurgeCommand(),
		access.NodePoolCommand(),
		newNodeSimulateCommand(),
	)
}

func newNodeEligibilityCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "eligibility [NODE]",
		Short: "Open or close a node to new allocations",
		Long:  "Open or close a node to new allocations. Those that it has keep running.",
		Example: `berth node eligibility -disable 6ac7577a
			berth node eligibility -enable -self`,
		Args:              cli.Takes(0, 1),
		ValidArgsFunction: cli.Completes(api.SearchNodes),
	}
	return nodeSwitch(cmd, "Let the node take new allocations", "Keep new allocations off the node",
		func(s *cli.Session, node *api.Node, enable bool) error {
			request := api.NodeEligibilityRequest{NodeID: node.ID, Eligibility: structs.NodeIneligible}
			if enable {
				request.Eligibility = structs.NodeEligible
			}
			if err := s.Client.Put(s.Ctx, "node/"+node.ID+"/eligibility", nil, request, nil); err != nil {
				return err
			}
			s.Linef("Node %s (%s) is %s for scheduling", node.Name, cli.ShortID(node.ID), request.Eligibility)
			return nil
		})
}

// nodeSwitch completes a command that turns something on or off for one node.
func nodeSwitch(cmd *cobra.Command, enableHelp, disableHelp string,
	set func(s *cli.Session, node *api.Node, enable bool) error) *cobra.Command {
	enable := cmd.Flags().Bool("enable", false, enableHelp)
	disable := cmd.Flags().Bool("disable", false, disableHelp)
	cmd.Flags().Bool("self", false, "Use the agent's own node")
	return cli.Connected(cmd, func(s *cli.Session, args []string) error {
		if *enable == *disable {
			return cli.UsageError(cmd, "use either -enable or -disable")
		}
		node, err := s.FindNode(args)
		if err != nil {
			return err
		}
		return set(s, node, *enable)
	})
}
