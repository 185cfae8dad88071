package alloc

import (
	"cmp"
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/berth-scheduler/berth/command/internal/cli"
	"github.com/berth-scheduler/berth/internal/api"
	structs "github.com/berth-scheduler/berth/nomad-structs"
)

func newAllocChecksCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:               "checks ALLOC",
		Short:             "Show the latest result of each of an allocation's service checks",
		Example:           "berth alloc checks 5e3a81c2",
		Args:              cli.Takes(1, 1),
		ValidArgsFunction: cli.Completes(api.SearchAllocs),
	}
	cli.AddVerboseFlag(cmd)
	cli.AddFormatFlags(cmd)
	return cli.Connected(cmd, func(s *cli.Session, args []string) error {
		alloc, err := s.FindAlloc(args[0])
		if err != nil {
			return err
		}
		checks, err := fetchChecks(s, alloc.ID)
		if err != nil {
			return err
		}
		if s.WantsData() {
			return s.PrintData(checks)
		}
		s.Linef("Status of %s", cli.Count(len(checks), "service check"))
		for _, c := range sortedChecks(checks) {
			s.Linef("")
			s.Fields(checkFields(c))
		}
		return nil
	})
}

func fetchChecks(s *cli.Session, allocID string) (map[string]api.CheckStatus, error) {
	return cli.Fetch[map[string]api.CheckStatus](s, "client/allocation/"+allocID+"/checks", nil)
}

func sortedChecks(checks map[string]api.CheckStatus) []api.CheckStatus {
	return slices.SortedFunc(maps.Values(checks), func(a, b api.CheckStatus) int {
		return cmp.Or(cmp.Compare(a.Task, b.Task), cmp.Compare(a.Service, b.Service),
			cmp.Compare(a.Check, b.Check), cmp.Compare(a.ID, b.ID))
	})
}

func checkFields(c api.CheckStatus) cli.Table {
	t := cli.Table{{"ID", c.ID}, {"Name", c.Check}, {"Group", c.Group}, {"Task", cmp.Or(c.Task, "(group)")},
		{"Service", c.Service}, {"Status", c.Status}}
	if c.StatusCode != 0 {
		t.Add("StatusCode", strconv.Itoa(c.StatusCode))
	}
	return append(t, cli.Table{{"Mode", c.Mode}, {"Timestamp", cli.Timestamp(time.Unix(c.Timestamp, 0))},
		{"Output", strings.TrimSpace(c.Output)}}...)
}

// showCheckSummary asks the node, if the allocation has services that may be running.
func showCheckSummary(s *cli.Session, alloc *api.Allocation) {
	if alloc.ClientStatus != structs.AllocClientRunning || !hasServices(alloc.Job.LookupTaskGroup(alloc.TaskGroup)) {
		return
	}
	checks, err := fetchChecks(s, alloc.ID)
	if err != nil {
		s.Stderr.Paintf(cli.Yellow, "Warning: cannot read the service checks: %v", err)
		return
	}
	t := cli.Table{{"Service", "Task", "Name", "Mode", "Status"}}
	for _, c := range sortedChecks(checks) {
		t.Add(c.Service, cmp.Or(c.Task, "(group)"), c.Check, c.Mode, c.Status)
	}
	s.Section("Service Checks", t)
}

func hasServices(group *structs.TaskGroup) bool {
	if group == nil {
		return false
	}
	for range group.AllServices() {
		return true
	}
	return false
}
