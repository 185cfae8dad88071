// Package hoststats measures the host's use of processors, memory and disks.
package hoststats

import (
	"os"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"time"

	"github.com/moby/sys/mountinfo"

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
	sample    []cpuTimes
	usage     []CPU
}

// Collect returns current figures.
func (c *Collector) Collect() (*Stats, error) {
	stats := &Stats{DiskStats: disks()}
	var err error
	stats.CPU, err = c.cpuUsage()
	if err != nil {
		return nil, err
	}
	for _, cpu := range stats.CPU {
		stats.CPUTicksConsumed += cpu.TotalTicks
	}
	stats.Memory, err = memory()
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

func memory() (Memory, error) {
	content, err := os.ReadFile("/proc/meminfo")
	if err != nil {
		return Memory{}, err
	}
	bytes := map[string]uint64{}
	for line := range strings.Lines(string(content)) {
		if fields := strings.Fields(line); len(fields) > 1 {
			kib, _ := strconv.ParseUint(fields[1], 10, 64)
			bytes[fields[0]] = kib << 10
		}
	}
	m := Memory{Total: bytes["MemTotal:"], Available: bytes["MemAvailable:"], Free: bytes["MemFree:"]}
	m.Used = m.Total - min(m.Total, m.Free+bytes["Buffers:"]+bytes["Cached:"]+bytes["SReclaimable:"])
	return m, nil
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
