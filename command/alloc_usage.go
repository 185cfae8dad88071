package command

import (
	"fmt"
	"slices"

	"github.com/berth-scheduler/berth/internal/api"
)

// showUsage prints what the running tasks use, against what they have reserved.
// A node that does not answer leaves the rest of the status worth showing.
func (s *session) showUsage(alloc *api.Allocation) {
	usage, err := fetch[api.AllocUsage](s, "client/allocation/"+alloc.ID+"/stats", nil)
	if err != nil {
		s.stderr.paintf(yellow, "Warning: there are no resource statistics: %v", err)
		return
	}
	t := table{{"Task", "CPU", "User", "System", "Throttled", "Memory", "Cache", "Swap", "Peak"}}
	for _, name := range sortedKeys(usage.Tasks) {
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
		t.add(name, fmt.Sprintf("%.0f/%d MHz", cpu.TotalTicks, reserved.CPU), fmt.Sprintf("%.1f%%", cpu.UserMode), fmt.Sprintf("%.1f%%", cpu.SystemMode),
			ifMeasured("Throttled Periods", count(int(cpu.ThrottledPeriods), "time")),
			byteSize(memory.RSS)+"/"+mebibytes(reserved.MemoryMB), ifMeasured("Cache", byteSize(memory.Cache)),
			byteSize(memory.Swap), ifMeasured("Max Usage", byteSize(memory.MaxUsage)))
	}
	s.section("Resource Usage", t)
}
