package nodeapi

import (
	"net/http"
	"slices"
	"strconv"
	"time"

	"github.com/berth-scheduler/berth/client/internal/alloc/runner"
	"github.com/berth-scheduler/berth/client/internal/driver"
	"github.com/berth-scheduler/berth/internal/api"
)

func noUsage() api.ResourceUsage {
	return api.ResourceUsage{
		Memory: api.MemoryUsage{Measured: []string{"RSS", "Swap"}},
		CPU:    api.CPUUsage{Measured: []string{"System Mode", "User Mode", "Percent"}},
	}
}

func addUsage(sum *api.ResourceUsage, part api.ResourceUsage) {
	union := func(a, b []string) []string { return slices.Compact(slices.Sorted(slices.Values(slices.Concat(a, b)))) }
	sum.Memory.RSS += part.Memory.RSS
	sum.Memory.Cache += part.Memory.Cache
	sum.Memory.Swap += part.Memory.Swap
	sum.Memory.Usage += part.Memory.Usage
	sum.Memory.MaxUsage += part.Memory.MaxUsage
	sum.Memory.Measured = union(sum.Memory.Measured, part.Memory.Measured)
	sum.CPU.SystemMode += part.CPU.SystemMode
	sum.CPU.UserMode += part.CPU.UserMode
	sum.CPU.Percent += part.CPU.Percent
	sum.CPU.TotalTicks += part.CPU.TotalTicks
	sum.CPU.ThrottledPeriods += part.CPU.ThrottledPeriods
	sum.CPU.ThrottledTime += part.CPU.ThrottledTime
	sum.CPU.Measured = union(sum.CPU.Measured, part.CPU.Measured)
}

// usage measures when asked, so tasks that nobody looks at cost nothing.
func (n Node) usage(w http.ResponseWriter, r *http.Request, status runner.Status) error {
	runs := status.Runs
	if task := r.URL.Query().Get("task"); task != "" {
		runs = map[string]runner.TaskRun{}
		if run, ok := status.Runs[task]; ok {
			runs[task] = run
		}
	}
	spans, err := n.meter.measure(r.Context(), runs)
	if err != nil {
		return err
	}
	cpu := n.Host.Node().NodeResources.Cpu
	coreMHz := float64(cpu.CpuShares) / float64(max(cpu.TotalCpuCores, 1))
	answer := api.AllocUsage{ResourceUsage: noUsage(), Tasks: map[string]*api.TaskUsage{}, Timestamp: time.Now().UnixNano()}
	for task, span := range spans {
		answer.Tasks[task] = usageBetween(span.before, span.after, coreMHz)
		addUsage(&answer.ResourceUsage, answer.Tasks[task].ResourceUsage)
	}
	if ingress, egress, enforced := n.Drops(status.Alloc.ID); enforced {
		answer.PolicyDrops = &api.PolicyDrops{Ingress: ingress, Egress: egress}
	}
	writeJSON(w, answer)
	return nil
}

func usageBetween(before, after sample, coreMHz float64) *api.TaskUsage {
	task := &api.TaskUsage{ResourceUsage: noUsage(), Pids: map[string]api.ResourceUsage{}, Timestamp: after.at.UnixNano()}
	percent := func(used time.Duration) float64 {
		return 100 * float64(max(used, 0)) / float64(after.at.Sub(before.at))
	}
	between := func(then, now driver.Usage) api.ResourceUsage {
		u := noUsage()
		u.Memory.RSS, u.Memory.Swap = now.RSS, now.Swap
		u.CPU.UserMode, u.CPU.SystemMode = percent(now.User-then.User), percent(now.System-then.System)
		u.CPU.Percent = u.CPU.UserMode + u.CPU.SystemMode
		u.CPU.TotalTicks = u.CPU.Percent / 100 * coreMHz
		return u
	}
	for pid, now := range after.processes {
		u := between(before.processes[pid], now)
		task.Pids[strconv.Itoa(pid)] = u
		addUsage(&task.ResourceUsage, u)
	}
	if now := after.totals; now != nil {
		u := between(before.totals.Usage, now.Usage)
		u.Memory.Cache, u.Memory.Usage, u.Memory.MaxUsage = now.Cache, now.Memory, now.MaxMemory
		u.CPU.ThrottledPeriods, u.CPU.ThrottledTime = now.ThrottledPeriods, uint64(now.ThrottledTime)
		u.Memory.Measured = append(u.Memory.Measured, "Cache", "Usage")
		u.CPU.Measured = append(u.CPU.Measured, "Throttled Periods", "Throttled Time")
		if now.MaxMemory > 0 {
			u.Memory.Measured = append(u.Memory.Measured, "Max Usage")
		}
		task.ResourceUsage = u
	}
	return task
}
