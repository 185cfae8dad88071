package node

import (
	"github.com/spf13/cobra"

	"github.com/berth-scheduler/berth/command/internal/cli"
	"github.com/berth-scheduler/berth/internal/api"
)

func newNodeManageCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "manage [NODE]",
		Short: "Say whether Berth may give out ENIs on a node",
		Long: "Say whether Berth may give out ENIs on a node. Those that it has given out stay.\n" +
			"From then on, managed in the node's configuration has no effect.",
		Example: `berth node manage -enable 6ac7577a
			berth node manage -disable -self`,
		Args:              cli.Takes(0, 1),
		ValidArgsFunction: cli.Completes(api.SearchNodes),
	}
	return nodeSwitch(cmd, "Let the node take allocations in network mode eni", "Keep new ones off the node",
		func(s *cli.Session, node *api.Node, enable bool) error {
			if err := s.Client.Put(s.Ctx, "node/"+node.ID+"/manage", nil,
				api.NodeManageRequest{NodeID: node.ID, Managed: &enable}, nil); err != nil {
				return err
			}
			state := "unmanaged"
			if enable {
				state = "managed"
			}
			s.Linef("Node %s (%s) is %s", node.Name, cli.ShortID(node.ID), state)
			if enable && node.ENI == nil {
				s.Warn(`the node has no interfaces to give out: add eni { devices = [...] } or cloud "aws" {} to its client block`)
			}
			return nil
		})
}
