package node

import (
	"crypto/tls"
	"fmt"
	"net"
	"os/signal"
	"strings"
	"syscall"
	"time"

	"github.com/hashicorp/go-hclog"
	"github.com/spf13/cobra"

	"github.com/berth-scheduler/berth/command/internal/cli"
	"github.com/berth-scheduler/berth/internal/ops/simnode"
	"github.com/berth-scheduler/berth/internal/resource/directory"
	"github.com/berth-scheduler/berth/internal/transport/rpc"
	"github.com/berth-scheduler/berth/internal/transport/tlsconf"
	structs "github.com/berth-scheduler/berth/nomad-structs"
)

type simulation struct {
	servers []string
	count   int
	file    string
	passive bool
	listen  bool
}

func newNodeSimulateCommand() *cobra.Command {
	var s simulation
	cmd := &cobra.Command{
		Use:   "simulate",
		Short: "Register nodes that only pretend to run work",
		Long: `Register nodes over the real RPC. They report services as running, complete
batch work at once, and release what is stopped. The scheduler cannot tell them
from real nodes, so keep them out of a cluster that has real work.`,
		Example: `berth node simulate -count 1000
berth node simulate -servers 127.0.0.1:4647 -nodes nodes.jsonl -passive`,
		Args:              cli.Takes(0, 0),
		ValidArgsFunction: cobra.NoFileCompletions,
		RunE:              func(cmd *cobra.Command, _ []string) error { return s.run(cmd) },
	}
	flags := cmd.Flags()
	flags.StringSliceVar(&s.servers, "servers", []string{"127.0.0.1:4647"}, "The servers' RPC `addresses`, separated by commas")
	flags.IntVar(&s.count, "count", 0, "Make up this `number` of like nodes")
	flags.StringVar(&s.file, "nodes", "", "Read nodes from this `file` of JSON Lines, each as GET /v1/node/:id")
	flags.BoolVar(&s.passive, "passive", false, "Exit once the nodes are ready; they last for the server's heartbeat_grace")
	flags.BoolVar(&s.listen, "listen", false, "Follow the service network's directory, as nodes with allocations on the bridge do")
	cmd.MarkFlagsMutuallyExclusive("passive", "listen")
	cli.AddTLSFlags(flags)
	return cmd
}

func (s *simulation) run(cmd *cobra.Command) error {
	for i, address := range s.servers {
		if strings.Contains(address, "/") {
			return cli.UsageError(cmd, "-servers takes RPC addresses such as 127.0.0.1:4647, not %q", address)
		}
		if _, _, err := net.SplitHostPort(address); err != nil {
			s.servers[i] = net.JoinHostPort(strings.Trim(address, "[]"), "4647")
		}
	}
	nodes, err := s.nodes(cmd)
	if err != nil {
		return err
	}
	guard, err := simulationGuard(cmd)
	if err != nil {
		return err
	}
	ctx, stop := signal.NotifyContext(cmd.Context(), syscall.SIGINT, syscall.SIGTERM)
	defer stop()
	fleet := simnode.NewGuardedFleet(s.servers, guard, nodes, hclog.New(&hclog.LoggerOptions{Output: cmd.ErrOrStderr()}))
	defer fleet.Close()
	fleet.Introduce(cli.Setting(cli.IntroTokenSetting))
	if s.listen {
		fleet.Listen(func(*directory.Change) {})
	}

	started := time.Now()
	ready := func() {
		fmt.Fprintf(cmd.OutOrStdout(), "Nodes ready: %d, in %s\n", len(nodes), time.Since(started).Round(time.Millisecond))
	}
	if !s.passive {
		return fleet.Run(ctx, ready)
	}
	if err := fleet.Register(ctx); err != nil {
		return err
	}
	ready()
	return nil
}

// simulationGuard is nil without a certificate, which TLS for RPC requires.
func simulationGuard(cmd *cobra.Command) (rpc.Guard, error) {
	caller, err := cli.TLSCaller(cmd)
	if err != nil || caller.CertFile == "" && caller.KeyFile == "" {
		return nil, err
	}
	config, err := caller.AsNode()
	return tlsconf.NodeGuard(func() *tls.Config { return config }), err
}

func (s *simulation) nodes(cmd *cobra.Command) ([]*structs.Node, error) {
	switch {
	case cmd.Flags().Changed("count") == (s.file != ""):
		return nil, cli.UsageError(cmd, "give either -count or -nodes")
	case s.file != "":
		return simnode.ReadFile(s.file)
	case s.count < 1 || s.count > simnode.MaxCount:
		return nil, cli.UsageError(cmd, "-count must be from 1 to %d", simnode.MaxCount)
	}
	return simnode.Generate(s.count), nil
}
