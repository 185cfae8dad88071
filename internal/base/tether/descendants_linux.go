package tether

import (
	"fmt"
	"os"
	"syscall"

	"github.com/prometheus/procfs"
	"golang.org/x/sys/unix"
)

// executable is the running program even if an upgrade has replaced its file.
func executable() (string, error) { return "/proc/self/exe", nil }

// holdDescendants makes orphans the guard's children, so that no daemon escapes it.
func holdDescendants(command *syscall.SysProcAttr) error {
	command.Pdeathsig = syscall.SIGKILL
	if err := unix.Prctl(unix.PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0); err != nil {
		return fmt.Errorf("become the parent of the command's orphans: %w", err)
	}
	return nil
}

// signalAll signals parents before their children, or a script would go on to its next line.
func (*guard) signalAll(signal syscall.Signal) {
	children := map[int][]int{}
	processes, _ := procfs.AllProcs()
	for _, process := range processes {
		if stat, err := process.Stat(); err == nil {
			children[stat.PPID] = append(children[stat.PPID], process.PID)
		}
	}
	for queue := children[os.Getpid()]; len(queue) > 0; queue = queue[1:] {
		_ = syscall.Kill(queue[0], signal) // it may have ended meanwhile
		queue = append(queue, children[queue[0]]...)
		delete(children, queue[0])
	}
}
