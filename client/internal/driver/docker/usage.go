package docker

import (
	"context"
	"os"
	"strconv"
	"strings"

	"github.com/berth-scheduler/berth/client/internal/driver"
	"github.com/berth-scheduler/berth/client/internal/driver/cgroup"
)

// Usage implements driver.Driver. A container is measured only as a whole.
func (*Driver) Usage(context.Context, string) (map[int]driver.Usage, error) { return nil, nil }

// Totals implements driver.Metered. It asks the kernel, because the daemon takes up
// to a second to answer, and has no figures for a container that joined its group's network.
func (d *Driver) Totals(_ context.Context, runID string) (driver.Totals, error) {
	if saved := d.saved(runID); saved.Cgroup != "" && saved.Exit == nil {
		return cgroup.Host().Totals(saved.Cgroup), nil
	}
	return driver.Totals{}, nil
}

// Cgroup implements driver.Confined.
func (d *Driver) Cgroup(runID string) (string, error) { return d.saved(runID).Cgroup, nil }

// cgroupOf returns the container's cgroup if the process is in it, and otherwise "".
func cgroupOf(pid int, containerID string) string {
	memberships, _ := os.ReadFile("/proc/" + strconv.Itoa(pid) + "/cgroup") // it may have ended
	return findCgroup(string(memberships), containerID)
}

// findCgroup leaves out any groups that the container has made below its own.
func findCgroup(memberships, containerID string) string {
	for line := range strings.Lines(memberships) {
		if before, after, ok := strings.Cut(strings.TrimSpace(line), containerID); ok {
			_, parents, _ := strings.Cut(before, ":/")
			suffix, _, _ := strings.Cut(after, "/")
			return "/" + parents + containerID + suffix
		}
	}
	return ""
}
