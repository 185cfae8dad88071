// Package operator has the commands for servers, snapshots, keys and events.
package operator

import (
	"net/url"

	"github.com/spf13/cobra"

	"github.com/berth-scheduler/berth/command/internal/cli"
	"github.com/berth-scheduler/berth/internal/api"
)

func Command() *cobra.Command {
	return cli.NewGroup("operator", "Look after the servers and their state",
		newRaftCommand(),
		newRootKeysCommand(),
		newSchedulerCommand(),
		newSnapshotCommand(),
	)
}

func newRaftCommand() *cobra.Command {
	return cli.NewGroup("raft", "Look at the servers that hold the state, and remove them", newListPeersCommand(), newRemovePeerCommand())
}

func addStaleFlag(cmd *cobra.Command) {
	cmd.Flags().Bool("stale", false, "Let any server answer from its own copy, even without a leader")
}

func staleQuery(s *cli.Session) url.Values { return url.Values{"stale": cli.FlagValue(s.Is("stale"))} }

func newListPeersCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "list-peers",
		Short: "List the servers in Raft's configuration",
		Example: `berth operator raft list-peers
			berth operator raft list-peers -stale`,
		Args: cli.Takes(0, 0),
	}
	addStaleFlag(cmd)
	cli.AddFormatFlags(cmd)
	return cli.Connected(cmd, func(s *cli.Session, _ []string) error {
		raft, err := cli.Fetch[api.RaftConfiguration](s, "operator/raft/configuration", staleQuery(s))
		if err != nil {
			return err
		}
		if s.WantsData() {
			return s.PrintData(raft.Servers)
		}
		t := cli.Table{{"Node", "ID", "Address", "State", "Voter", "RaftProtocol"}}
		for _, peer := range raft.Servers {
			state := "follower"
			if peer.Leader {
				state = "leader"
			}
			t.Add(peer.Node, peer.ID, peer.Address, state, peer.Voter, peer.RaftProtocol)
		}
		s.Table(t)
		return nil
	})
}

func newRemovePeerCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "remove-peer",
		Short: "Take a server that is gone for good out of Raft's configuration",
		Long:  "Take a server that is gone for good out of Raft's configuration.\nThis needs a leader. A server that still runs joins again.",
		Example: `berth operator raft remove-peer -peer-id 0b6e6a3c-5f0e-4c55-9d52-8f1f0e6f4a11
			berth operator raft remove-peer -peer-address 10.0.0.3:4647`,
		Args: cli.Takes(0, 0),
	}
	id := cmd.Flags().String("peer-id", "", "The server's `ID`, as list-peers shows it")
	address := cmd.Flags().String("peer-address", "", "The server's RPC `address`, as IP:PORT")
	return cli.Connected(cmd, func(s *cli.Session, _ []string) error {
		if (*id == "") == (*address == "") {
			return cli.UsageError(cmd, "use either -peer-id or -peer-address")
		}
		if err := s.Client.Delete(s.Ctx, "operator/raft/peer", url.Values{"id": {*id}, "address": {*address}}, nil); err != nil {
			return err
		}
		s.Linef("Removed peer %s", *id+*address)
		return nil
	})
}
