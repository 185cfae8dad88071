package node

import (
	"time"

	"github.com/spf13/cobra"

	"github.com/berth-scheduler/berth/command/internal/cli"
	"github.com/berth-scheduler/berth/internal/api"
)

func newNodeIntroCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "create",
		Short: "Make a token with which a new node may join",
		Long: "Make a token with which a new node may join, and print only that. Give it to the node's agent as\n" +
			"intro_token.jwt in the client's state directory, or in BERTH_CLIENT_INTRO_TOKEN.",
		Example:           "berth node intro create -node-name web-7 -node-pool prod > intro_token.jwt",
		Args:              cli.Takes(0, 0),
		ValidArgsFunction: cobra.NoFileCompletions,
	}
	var request api.IntroductionRequest
	flags := cmd.Flags()
	flags.StringVar(&request.NodeName, "node-name", "", "Admit only a node of this `name`")
	flags.StringVar(&request.NodePool, "node-pool", "", "Admit nodes to this `pool`, in place of default")
	flags.DurationVar((*time.Duration)(&request.TTL), "ttl", 0, "How `long` the token lasts, up to the servers' max_identity_ttl")
	cli.AddFormatFlags(cmd)
	return cli.NewGroup("intro", "Introduce new nodes to the cluster", cli.Connected(cmd, func(s *cli.Session, _ []string) error {
		var answer api.IntroductionResponse
		if err := s.Client.Put(s.Ctx, "acl/identity/client-introduction-token", nil, request, &answer); err != nil {
			return err
		}
		if s.WantsData() {
			return s.PrintData(answer)
		}
		s.Linef("%s", answer.JWT)
		return nil
	}))
}
