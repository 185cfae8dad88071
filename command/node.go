package command

import (
	"github.com/spf13/cobra"

	"github.com/berth-scheduler/berth/internal/api"
	structs "github.com/berth-scheduler/berth/nomad-structs"
)

func newNodeCommand() *cobra.Command {
	return newGroup("node", "Look at nodes and manage them",
		newNodeStatusCommand(),
		newNodeDrainCommand(),
		newNodeEligibilityCommand(),
		newNodeIntroCommand(),
		newNodeManageCommand(),
		newNodeMetaCommand(),
		newNodePurgeCommand(),
		newNodePoolCommand(),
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
		Args:              takes(0, 1),
		ValidArgsFunction: completes(api.SearchNodes),
	}
	return nodeSwitch(cmd, "Let the node take new allocations", "Keep new allocations off the node", func(s *session, node *api.Node, enable bool) error {
		request := api.NodeEligibilityRequest{NodeID: node.ID, Eligibility: structs.NodeIneligible}
		if enable {
			request.Eligibility = structs.NodeEligible
		}
		if err := s.client.Put(s.ctx, "node/"+node.ID+"/eligibility", nil, request, nil); err != nil {
			return err
		}
		s.linef("Node %s (%s) is %s for scheduling", node.Name, shortID(node.ID), request.Eligibility)
		return nil
	})
}

// nodeSwitch completes a command that turns something on or off for one node.
func nodeSwitch(cmd *cobra.Command, enableHelp, disableHelp string, set func(s *session, node *api.Node, enable bool) error) *cobra.Command {
	enable := cmd.Flags().Bool("enable", false, enableHelp)
	disable := cmd.Flags().Bool("disable", false, disableHelp)
	cmd.Flags().Bool("self", false, "Use the agent's own node")
	return connected(cmd, func(s *session, args []string) error {
		if *enable == *disable {
			return usageError(cmd, "use either -enable or -disable")
		}
		node, err := s.findNode(args)
		if err != nil {
			return err
		}
		return set(s, node, *enable)
	})
}
