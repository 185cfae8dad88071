package cgroup

import (
	"os"
	"strconv"
	"strings"
)

// pidsShare is the percentage of the kernel's limit that one task gets by default, as a service does from systemd.
const pidsShare = 15

// PidsLimit is the most processes and threads that a task may have, given the node's setting or zero.
func PidsLimit(configured int64) int64 {
	if configured > 0 {
		return configured
	}
	return min(kernelLimit("pid_max"), kernelLimit("threads-max")) * pidsShare / 100
}

func kernelLimit(name string) int64 {
	text, _ := os.ReadFile("/proc/sys/kernel/" + name)
	if limit, err := strconv.ParseInt(strings.TrimSpace(string(text)), 10, 64); err == nil {
		return limit
	}
	return 1 << 15 // the kernel's default for pid_max
}
