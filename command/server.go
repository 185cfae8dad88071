package command

import (
	"cmp"
	"net"
	"strconv"
	"strings"

	"github.com/spf13/cobra"

	"github.com/berth-scheduler/berth/internal/api"
)

func newServerCommand() *cobra.Command {
	return newGroup("server", "Look at the servers", newServerMembersCommand())
}

func newServerMembersCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:     "members",
		Short:   "List the servers and whether they answer",
		Long:    "List the servers, and whether they answer the one that is asked. This needs no leader.",
		Example: "berth server members",
		Args:    takes(0, 0),
	}
	addVerboseFlag(cmd)
	addFormatFlags(cmd)
	return connected(cmd, func(s *session, _ []string) error {
		list, err := fetch[api.ServerMembers](s, "agent/members", nil)
		if err != nil {
			return err
		}
		if s.wantsData() {
			return s.printData(list.Members)
		}
		leader, err := fetch[string](s, "status/leader", nil)
		if err != nil {
			return err
		}
		s.table(s.memberTable(list.Members, leader))
		if leader == "" {
			s.warn("the cluster has no leader: that takes most of its servers, running and able to reach each other")
		}
		return nil
	})
}

func (s *session) memberTable(members []api.AgentMember, leader string) table {
	t := table{{"Name", "Address", "Port", "Status", "Leader", "Raft Version", "Build", "Datacenter", "Region"}}
	if s.verbose {
		t[0] = append(t[0], "Tags")
	}
	for _, m := range members {
		leads := net.JoinHostPort(m.Addr, strconv.Itoa(int(m.Port))) == leader
		row := []any{m.Name, m.Addr, m.Port, m.Status, leads, m.Tags["raft_vsn"], cmp.Or(m.Tags["build"], "-"), cmp.Or(m.Tags["dc"], "-"), m.Tags["region"]}
		if s.verbose {
			var tags []string
			for _, key := range sortedKeys(m.Tags) {
				tags = append(tags, key+"="+m.Tags[key])
			}
			row = append(row, strings.Join(tags, ","))
		}
		t.add(row...)
	}
	return t
}
