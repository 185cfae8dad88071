package alloc

import (
	"fmt"
	"net/url"
	"slices"

	"github.com/dustin/go-humanize"

	"github.com/berth-scheduler/berth/command/internal/cli"
	"github.com/berth-scheduler/berth/internal/api"
	structs "github.com/berth-scheduler/berth/nomad-structs"
)

// showDrops prints what network policy has dropped, if anything. It stays silent if the node does not answer.
func showDrops(s *cli.Session, alloc *api.Allocation) {
	if alloc.ClientStatus != structs.AllocClientRunning || len(alloc.Networks) == 0 {
		return
	}
	const noTask = "/" // Measuring the tasks would take time.
	usage, err := cli.Fetch[api.AllocUsage](s, "client/allocation/"+alloc.ID+"/stats", url.Values{"task": {noTask}})
	if err != nil || usage.PolicyDrops == nil || *usage.PolicyDrops == (api.PolicyDrops{}) {
		return
	}
	t := cli.Table{{"Direction", "Packets"}}
	t.Add("ingress", usage.PolicyDrops.Ingress)
	t.Add("egress", usage.PolicyDrops.Egress)
	s.Section("Dropped by Network Policy", t)
}

// showUsage prints what the running tasks use, against what they have reserved.
// A node that does not answer leaves the rest of the status worth showing.
func showUsage(s *cli.Session, alloc *api.Allocation) {
	usage, err := cli.Fetch[api.AllocUsage](s, "client/allocation/"+alloc.ID+"/stats", nil)
	if err != nil {
		s.Stderr.Paintf(cli.Yellow, "Warning: there are no resource statistics: %v", err)
		return
	}
	t := cli.Table{{"Task", "CPU", "User", "System", "Throttled", "Memory", "Cache", "Swap", "Peak"}}
	for _, name := range cli.SortedKeys(usage.Tasks) {
		cpu := usage.Tasks[name].ResourceUsage.CPU
		memory := usage.Tasks[name].ResourceUsage.Memory
		reserved := alloc.TaskResources[name]
		if reserved == nil {
			continue
		}
		ifMeasured := func(figure, text string) string {
			if slices.Contains(memory.Measured, figure) || slices.Contains(cpu.Measured, figure) {
				return text
			}
			return "-"
		}
		t.Add(name, fmt.Sprintf("%.0f/%d MHz", cpu.TotalTicks, reserved.CPU),
			fmt.Sprintf("%.1f%%", cpu.UserMode), fmt.Sprintf("%.1f%%", cpu.SystemMode),
			ifMeasured("Throttled Periods", cli.Count(int(cpu.ThrottledPeriods), "time")),
			humanize.IBytes(memory.RSS)+"/"+cli.Mebibytes(reserved.MemoryMB), ifMeasured("Cache", humanize.IBytes(memory.Cache)),
			humanize.IBytes(memory.Swap), ifMeasured("Max Usage", humanize.IBytes(memory.MaxUsage)))
	}
	s.Section("Resource Usage", t)
}
