package exec

import (
	"os"
	"strconv"
	"strings"
)

// pidsShare is the percentage of the kernel's limit that one task gets by default, as a service does from systemd.
const pidsShare = 15

// pidsLimit is the most processes and threads that a task may have.
func (s Settings) pidsLimit() int64 {
	if s.PidsLimit > 0 {
		return s.PidsLimit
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
