package hoststats

import (
	"os"
	"slices"
	"strconv"
	"strings"
	"time"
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

type cpuTimes struct {
	name                      string
	user, system, idle, total float64
}

func (c *Collector) cpuUsage() ([]CPU, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	age := time.Since(c.sampledAt)
	if age < shortestSpan {
		return c.usage, nil
	}
	before := c.sample
	if age > longestSpan {
		var err error
		before, err = readCPUTimes()
		if err != nil {
			return nil, err
		}
		time.Sleep(shortestSpan)
	}
	after, err := readCPUTimes()
	if err != nil {
		return nil, err
	}
	c.sample, c.sampledAt = after, time.Now()
	c.usage = usageBetween(before, after, float64(c.Node().NodeResources.Cpu.CpuShares))
	return c.usage, nil
}

func usageBetween(before, after []cpuTimes, totalMHz float64) []CPU {
	var usage []CPU
	for _, now := range after {
		i := slices.IndexFunc(before, func(t cpuTimes) bool { return t.name == now.name })
		if i < 0 {
			continue
		}
		span, idle := now.total-before[i].total, now.idle-before[i].idle
		busy := percent(span-idle, span)
		usage = append(usage, CPU{
			CPU: now.name, User: percent(now.user-before[i].user, span), System: percent(now.system-before[i].system, span),
			Idle: 100 - busy, TotalPercent: busy, TotalTicks: busy / 100 * totalMHz / float64(len(after)),
		})
	}
	return usage
}

func readCPUTimes() ([]cpuTimes, error) {
	content, err := os.ReadFile("/proc/stat")
	if err != nil {
		return nil, err
	}
	var cpus []cpuTimes
	for line := range strings.Lines(string(content)) {
		fields := strings.Fields(line)
		if len(fields) < 9 || !strings.HasPrefix(fields[0], "cpu") || fields[0] == "cpu" {
			continue
		}
		// These are user, nice, system, idle, iowait, irq, softirq and steal.
		var ticks [8]float64
		times := cpuTimes{name: fields[0]}
		for i := range ticks {
			ticks[i], _ = strconv.ParseFloat(fields[i+1], 64)
			times.total += ticks[i]
		}
		times.user, times.system, times.idle = ticks[0]+ticks[1], ticks[2], ticks[3]+ticks[4]
		cpus = append(cpus, times)
	}
	return cpus, nil
}
