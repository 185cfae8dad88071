package command

import (
	"github.com/spf13/cobra"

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
		Args:              takes(0, 1),
		ValidArgsFunction: completes(api.SearchNodes),
	}
	return nodeSwitch(cmd, "Let the node take allocations in network mode eni", "Keep new ones off the node", func(s *session, node *api.Node, enable bool) error {
		if err := s.client.Put(s.ctx, "node/"+node.ID+"/manage", nil, api.NodeManageRequest{NodeID: node.ID, Managed: &enable}, nil); err != nil {
			return err
		}
		state := "unmanaged"
		if enable {
			state = "managed"
		}
		s.linef("Node %s (%s) is %s", node.Name, shortID(node.ID), state)
		if enable && node.ENI == nil {
			s.warn(`the node has no interfaces to give out: add eni { devices = [...] } or cloud "aws" {} to its client block`)
		}
		return nil
	})
}
