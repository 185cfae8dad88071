package supervisor

import (
	"os"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/berth-scheduler/berth/internal/base/retry"
)

// freezeLimit bounds the wait for a process to stop, which one in an uninterruptible sleep does not.
const freezeLimit = 2 * time.Second

// harmless are the signals that end no process by default.
var harmless = []syscall.Signal{
	syscall.SIGCHLD, syscall.SIGCONT, syscall.SIGURG, syscall.SIGWINCH, syscall.SIGSTOP, syscall.SIGTSTP, syscall.SIGTTIN, syscall.SIGTTOU,
}

// mayDrop is false if a signal surely reaches a process, or would not end any other.
func mayDrop(pid int, signal syscall.Signal) bool {
	return signal != syscall.SIGKILL && !slices.Contains(harmless, signal) && signalStatusOf(pid).drops(signal)
}

// deliver sends a signal to a process that is not reaped. The kernel drops one for which process 1 of a namespace has no use.
// If that would have ended any other process, deliver reports so, and kills this one unless it is to be spared.
func (p *process) deliver(signal syscall.Signal, spare bool) (dropped bool) {
	if !mayDrop(p.id.PID, signal) {
		p.signal(signal)
		return false
	}
	// A process in sigwait shows the signals that it waits for as unblocked, until it is stopped.
	p.signal(syscall.SIGSTOP)
	status := signalStatusOf(p.id.PID)
	begun := time.Now()
	for pause := time.Millisecond; status.alive() && !status.frozen() && time.Since(begun) < freezeLimit; {
		time.Sleep(pause)
		pause = retry.Double(pause, 0, 50*time.Millisecond)
		status = signalStatusOf(p.id.PID)
	}
	dropped = status.frozen() && status.drops(signal)
	if dropped && !spare {
		signal = syscall.SIGKILL
	}
	p.signal(signal)
	p.signal(syscall.SIGCONT)
	return dropped
}

// signalStatus is the text of /proc/PID/status. It describes the first thread, which decides whether a signal is dropped.
type signalStatus string

func signalStatusOf(pid int) signalStatus {
	text, _ := os.ReadFile("/proc/" + strconv.Itoa(pid) + "/status") // An empty one drops nothing.
	return signalStatus(text)
}

func (s signalStatus) field(name string) string {
	_, rest, _ := strings.Cut(string(s), "\n"+name+":\t")
	value, _, _ := strings.Cut(rest, "\n")
	return value
}

func (s signalStatus) alive() bool  { return s != "" && !strings.HasPrefix(s.field("State"), "Z") }
func (s signalStatus) frozen() bool { return strings.HasPrefix(s.field("State"), "T") }

// drops reports whether it is of a process 1 that neither handles, blocks nor ignores a signal.
func (s signalStatus) drops(signal syscall.Signal) bool {
	for _, name := range []string{"SigCgt", "SigBlk", "SigIgn"} {
		set, err := strconv.ParseUint(s.field(name), 16, 64)
		if err != nil || set&(1<<(signal-1)) != 0 {
			return false
		}
	}
	return strings.HasSuffix(s.field("NSpid"), "\t1")
}
