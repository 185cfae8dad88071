package hoststats

import (
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/prometheus/procfs"
)

// Usage is measured over a span between these.
const (
	shortestSpan = 200 * time.Millisecond
	longestSpan  = 10 * time.Second
)

// CPU is one processor's recent use, in percent.
type CPU struct {
	CPU                string
	User, System, Idle float64
	TotalPercent       float64
	TotalTicks         float64 // MHz
}

func (c *Collector) cpuUsage(proc procfs.FS) ([]CPU, error) {
	age := time.Since(c.sampledAt)
	before := c.sample
	if age < shortestSpan || age > longestSpan {
		var err error
		before, err = proc.Stat()
		if err != nil {
			return nil, err
		}
		time.Sleep(shortestSpan)
	}
	after, err := proc.Stat()
	if err != nil {
		return nil, err
	}
	c.sample, c.sampledAt = after, time.Now()
	return usageBetween(before.CPU, after.CPU, float64(c.Node().NodeResources.Cpu.CpuShares)), nil
}

func usageBetween(before, after map[int64]procfs.CPUStat, totalMHz float64) []CPU {
	var usage []CPU
	for _, id := range slices.Sorted(maps.Keys(after)) {
		now := after[id]
		then, known := before[id]
		if !known {
			continue
		}
		span := total(now) - total(then)
		busy := percent(span-(now.Idle+now.Iowait-then.Idle-then.Iowait), span)
		usage = append(usage, CPU{
			CPU: fmt.Sprint("cpu", id), User: percent(now.User+now.Nice-then.User-then.Nice, span),
			System: percent(now.System-then.System, span),
			Idle:   100 - busy, TotalPercent: busy, TotalTicks: busy / 100 * totalMHz / float64(len(after)),
		})
	}
	return usage
}

// total leaves out the time of guests, which User and Nice include.
func total(t procfs.CPUStat) float64 {
	return t.User + t.Nice + t.System + t.Idle + t.Iowait + t.IRQ + t.SoftIRQ + t.Steal
}
