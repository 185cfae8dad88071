package nodeapi

import (
	"context"
	"net/http"
	"strconv"
	"time"

	"github.com/berth-scheduler/berth/client/internal/driver"
	"github.com/berth-scheduler/berth/client/internal/runner"
)

// usageSpan is the time over which processor use is measured. The kernel counts
// in hundredths of a second.
const usageSpan = 250 * time.Millisecond

// allocUsage is the answer of /v1/client/allocation/:id/stats.
type allocUsage struct {
	ResourceUsage resourceUsage
	Tasks         map[string]*taskUsage
	Timestamp     int64
}

type taskUsage struct {
	ResourceUsage resourceUsage
	Pids          map[string]resourceUsage
	Timestamp     int64
}

type resourceUsage struct {
	Memory memoryUsage `json:"MemoryStats"`
	CPU    cpuUsage    `json:"CpuStats"`
}

type memoryUsage struct {
	RSS, Swap uint64
	Measured  []string
}

// cpuUsage is in percent of one core, but for TotalTicks, which is in MHz.
type cpuUsage struct {
	SystemMode, UserMode, Percent, TotalTicks float64
	Measured                                  []string
}

func noUsage() resourceUsage {
	return resourceUsage{memoryUsage{Measured: []string{"RSS", "Swap"}}, cpuUsage{Measured: []string{"System Mode", "User Mode", "Percent"}}}
}

func (u *resourceUsage) add(other resourceUsage) {
	u.Memory.RSS += other.Memory.RSS
	u.Memory.Swap += other.Memory.Swap
	u.CPU.SystemMode += other.CPU.SystemMode
	u.CPU.UserMode += other.CPU.UserMode
	u.CPU.Percent += other.CPU.Percent
	u.CPU.TotalTicks += other.CPU.TotalTicks
}

// sample is a run's processes at one moment.
type sample struct {
	at        time.Time
	processes map[int]driver.Usage
}

func takeSamples(ctx context.Context, runs map[string]runner.TaskRun) (map[string]sample, error) {
	samples := map[string]sample{}
	for task, run := range runs {
		processes, err := run.Driver.Usage(ctx, run.ID)
		if err != nil {
			return nil, err
		}
		samples[task] = sample{time.Now(), processes}
	}
	return samples, nil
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
	before, err := takeSamples(r.Context(), runs)
	if err != nil {
		return err
	}
	if len(runs) > 0 {
		time.Sleep(usageSpan)
	}
	after, err := takeSamples(r.Context(), runs)
	if err != nil {
		return err
	}
	cpu := n.Host.Node().NodeResources.Cpu
	coreMHz := float64(cpu.CpuShares) / float64(max(cpu.TotalCpuCores, 1))
	answer := allocUsage{ResourceUsage: noUsage(), Tasks: map[string]*taskUsage{}, Timestamp: time.Now().UnixNano()}
	for task := range runs {
		answer.Tasks[task] = usageBetween(before[task], after[task], coreMHz)
		answer.ResourceUsage.add(answer.Tasks[task].ResourceUsage)
	}
	writeJSON(w, answer)
	return nil
}

func usageBetween(before, after sample, coreMHz float64) *taskUsage {
	task := &taskUsage{ResourceUsage: noUsage(), Pids: map[string]resourceUsage{}, Timestamp: after.at.UnixNano()}
	percent := func(used time.Duration) float64 {
		return 100 * float64(max(used, 0)) / float64(after.at.Sub(before.at))
	}
	for pid, now := range after.processes {
		u, then := noUsage(), before.processes[pid]
		u.Memory.RSS, u.Memory.Swap = now.RSS, now.Swap
		u.CPU.UserMode, u.CPU.SystemMode = percent(now.User-then.User), percent(now.System-then.System)
		u.CPU.Percent = u.CPU.UserMode + u.CPU.SystemMode
		u.CPU.TotalTicks = u.CPU.Percent / 100 * coreMHz
		task.Pids[strconv.Itoa(pid)] = u
		task.ResourceUsage.add(u)
	}
	return task
}
