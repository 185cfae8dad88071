package operator

import (
	"cmp"
	"net"
	"strconv"
	"strings"

	"github.com/spf13/cobra"

	"github.com/berth-scheduler/berth/command/internal/cli"
	"github.com/berth-scheduler/berth/internal/api"
)

func ServerCommand() *cobra.Command {
	return cli.NewGroup("server", "Look at the servers", newServerMembersCommand())
}

func newServerMembersCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:     "members",
		Short:   "List the servers and whether they answer",
		Long:    "List the servers, and whether they answer the one that is asked. This needs no leader.",
		Example: "berth server members",
		Args:    cli.Takes(0, 0),
	}
	cli.AddVerboseFlag(cmd)
	cli.AddFormatFlags(cmd)
	return cli.Connected(cmd, func(s *cli.Session, _ []string) error {
		list, err := cli.Fetch[api.ServerMembers](s, "agent/members", nil)
		if err != nil {
			return err
		}
		if s.WantsData() {
			return s.PrintData(list.Members)
		}
		leader, err := cli.Fetch[string](s, "status/leader", nil)
		if err != nil {
			return err
		}
		s.Table(memberTable(s, list.Members, leader))
		if leader == "" {
			s.Warn("the cluster has no leader: that takes most of its servers, running and able to reach each other")
		}
		return nil
	})
}

func memberTable(s *cli.Session, members []api.AgentMember, leader string) cli.Table {
	t := cli.Table{{"Name", "Address", "Port", "Status", "Leader", "Raft Version", "Build", "Datacenter", "Region"}}
	if s.Verbose {
		t[0] = append(t[0], "Tags")
	}
	for _, m := range members {
		leads := net.JoinHostPort(m.Addr, strconv.Itoa(int(m.Port))) == leader
		row := []any{m.Name, m.Addr, m.Port, m.Status, leads, m.Tags["raft_vsn"],
			cmp.Or(m.Tags["build"], "-"), cmp.Or(m.Tags["dc"], "-"), m.Tags["region"]}
		if s.Verbose {
			var tags []string
			for _, key := range cli.SortedKeys(m.Tags) {
				tags = append(tags, key+"="+m.Tags[key])
			}
			row = append(row, strings.Join(tags, ","))
		}
		t.Add(row...)
	}
	return t
}
