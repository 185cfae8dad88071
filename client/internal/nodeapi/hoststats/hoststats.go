// Package hoststats measures the host's use of processors, memory and disks.
package hoststats

import (
	"cmp"
	"os"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"time"

	"github.com/moby/sys/mountinfo"
	"github.com/prometheus/procfs"

	structs "github.com/berth-scheduler/berth/nomad-structs"
)

// Stats is the answer of /v1/client/stats.
type Stats struct {
	Memory           Memory
	CPU              []CPU
	CPUTicksConsumed float64 // MHz
	DiskStats        []Disk
	AllocDirStats    Disk
	Uptime           uint64 // seconds
	Timestamp        int64  // Unix nanoseconds
}

// Memory is in bytes.
type Memory struct{ Total, Available, Used, Free uint64 }

// Disk is one file system. Amounts are in bytes.
type Disk struct {
	Device, Mountpoint             string
	Size, Used, Available          uint64
	UsedPercent, InodesUsedPercent float64
}

// Collector measures when asked, so an idle node does no work.
type Collector struct {
	AllocDir string
	Node     func() *structs.Node

	mu        sync.Mutex
	sampledAt time.Time
	sample    procfs.Stat
	latest    *Stats
}

// Collect returns figures that are younger than shortestSpan. They are not to be changed.
func (c *Collector) Collect() (*Stats, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.latest != nil && time.Since(c.sampledAt) < shortestSpan {
		return c.latest, nil
	}
	c.latest = nil
	stats, err := c.measure()
	if err == nil {
		c.latest = stats
	}
	return stats, err
}

func (c *Collector) measure() (*Stats, error) {
	stats := &Stats{DiskStats: disks()}
	proc, err := procfs.NewDefaultFS()
	if err != nil {
		return nil, err
	}
	stats.CPU, err = c.cpuUsage(proc)
	if err != nil {
		return nil, err
	}
	for _, cpu := range stats.CPU {
		stats.CPUTicksConsumed += cpu.TotalTicks
	}
	stats.Memory, err = memory(proc)
	if err != nil {
		return nil, err
	}
	stats.AllocDirStats, err = disk(c.AllocDir)
	if err != nil {
		return nil, err
	}
	uptime, err := os.ReadFile("/proc/uptime")
	if err != nil {
		return nil, err
	}
	seconds, _, _ := strings.Cut(string(uptime), ".")
	stats.Uptime, err = strconv.ParseUint(seconds, 10, 64)
	stats.Timestamp = time.Now().UnixNano()
	return stats, err
}

func memory(proc procfs.FS) (Memory, error) {
	info, err := proc.Meminfo()
	bytes := func(amount *uint64) uint64 { return *cmp.Or(amount, new(uint64)) } // Not every kernel has every line.
	m := Memory{Total: bytes(info.MemTotalBytes), Available: bytes(info.MemAvailableBytes), Free: bytes(info.MemFreeBytes)}
	m.Used = m.Total - min(m.Total, m.Free+bytes(info.BuffersBytes)+bytes(info.CachedBytes)+bytes(info.SReclaimableBytes))
	return m, err
}

// disks lists the file systems on block devices, each at its first mount point.
// Network file systems are left out, since asking them can hang.
func disks() []Disk {
	mounts, _ := mountinfo.GetMounts(nil)
	found, seen := []Disk{}, map[string]bool{}
	for _, mount := range mounts {
		if !strings.HasPrefix(mount.Source, "/dev/") || seen[mount.Source] {
			continue
		}
		if d, err := disk(mount.Mountpoint); err == nil {
			d.Device = mount.Source
			d.Mountpoint = mount.Mountpoint
			seen[mount.Source] = true
			found = append(found, d)
		}
	}
	return found
}

func disk(path string) (Disk, error) {
	var fs syscall.Statfs_t
	if err := syscall.Statfs(path, &fs); err != nil {
		return Disk{}, &os.PathError{Op: "statfs", Path: path, Err: err}
	}
	block := uint64(fs.Bsize)
	d := Disk{Size: fs.Blocks * block, Used: (fs.Blocks - fs.Bfree) * block, Available: fs.Bavail * block}
	d.UsedPercent = percent(float64(d.Used), float64(d.Used+d.Available))
	d.InodesUsedPercent = percent(float64(fs.Files-fs.Ffree), float64(fs.Files))
	return d, nil
}

func percent(part, whole float64) float64 {
	if whole <= 0 {
		return 0
	}
	return min(max(100*part/whole, 0), 100)
}
