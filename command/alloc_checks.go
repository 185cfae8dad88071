package command

import (
	"cmp"
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/berth-scheduler/berth/internal/api"
	structs "github.com/berth-scheduler/berth/nomad-structs"
)

func newAllocChecksCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:               "checks ALLOC",
		Short:             "Show the latest result of each of an allocation's service checks",
		Example:           "berth alloc checks 5e3a81c2",
		Args:              takes(1, 1),
		ValidArgsFunction: completes(api.SearchAllocs),
	}
	addVerboseFlag(cmd)
	addFormatFlags(cmd)
	return connected(cmd, func(s *session, args []string) error {
		alloc, err := s.findAlloc(args[0])
		if err != nil {
			return err
		}
		checks, err := s.fetchChecks(alloc.ID)
		if err != nil {
			return err
		}
		if s.wantsData() {
			return s.printData(checks)
		}
		s.linef("Status of %s", count(len(checks), "service check"))
		for _, c := range sortedChecks(checks) {
			s.linef("")
			s.fields(checkFields(c))
		}
		return nil
	})
}

func (s *session) fetchChecks(allocID string) (map[string]api.CheckStatus, error) {
	return fetch[map[string]api.CheckStatus](s, "client/allocation/"+allocID+"/checks", nil)
}

func sortedChecks(checks map[string]api.CheckStatus) []api.CheckStatus {
	return slices.SortedFunc(maps.Values(checks), func(a, b api.CheckStatus) int {
		return cmp.Or(cmp.Compare(a.Task, b.Task), cmp.Compare(a.Service, b.Service), cmp.Compare(a.Check, b.Check), cmp.Compare(a.ID, b.ID))
	})
}

func checkFields(c api.CheckStatus) table {
	t := table{{"ID", c.ID}, {"Name", c.Check}, {"Group", c.Group}, {"Task", cmp.Or(c.Task, "(group)")}, {"Service", c.Service}, {"Status", c.Status}}
	if c.StatusCode != 0 {
		t.add("StatusCode", strconv.Itoa(c.StatusCode))
	}
	return append(t, table{{"Mode", c.Mode}, {"Timestamp", timestamp(time.Unix(c.Timestamp, 0))}, {"Output", strings.TrimSpace(c.Output)}}...)
}

// showCheckSummary asks the node, if the allocation has services that may be running.
func (s *session) showCheckSummary(alloc *api.Allocation) {
	if alloc.ClientStatus != structs.AllocClientRunning || !hasServices(alloc.Job.LookupTaskGroup(alloc.TaskGroup)) {
		return
	}
	checks, err := s.fetchChecks(alloc.ID)
	if err != nil {
		s.stderr.paintf(yellow, "Warning: cannot read the service checks: %v", err)
		return
	}
	t := table{{"Service", "Task", "Name", "Mode", "Status"}}
	for _, c := range sortedChecks(checks) {
		t.add(c.Service, cmp.Or(c.Task, "(group)"), c.Check, c.Mode, c.Status)
	}
	s.section("Service Checks", t)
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
