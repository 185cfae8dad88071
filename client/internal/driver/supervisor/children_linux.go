package supervisor

import (
	"fmt"
	"os"
	"os/signal"
	"strconv"
	"sync"
	"time"

	"golang.org/x/sys/unix"
)

// sweepPause bounds the work that a task can cause by making orphans.
const sweepPause = 250 * time.Millisecond

// brood tells the children whose exit status is wanted from the orphans that
// have fallen to the supervisor. Its lock also guards the settings that a child
// takes from the supervisor's own.
type brood struct {
	sync.Mutex
	claimed map[processID]bool
	// expecting is held, for reading, while an orphan may arrive that will be claimed.
	expecting sync.RWMutex
}

var children = brood{claimed: map[processID]bool{}}

// startMarked starts a process that bears mark. Where the hard limit forbids
// that, sessions and parents have to do.
func startMarked(mark uint64, spec *Spec, attributes *os.ProcAttr) (*process, error) {
	children.Lock()
	defer children.Unlock()
	var own unix.Rlimit
	if unix.Getrlimit(markLimit, &own) == nil && unix.Setrlimit(markLimit, &unix.Rlimit{Cur: mark, Max: own.Max}) == nil {
		defer func() { _ = unix.Setrlimit(markLimit, &own) }()
	}
	if spec.OOMScoreAdj != 0 {
		const score = "/proc/self/oom_score_adj"
		own, err := os.ReadFile(score)
		if err == nil {
			err = os.WriteFile(score, []byte(strconv.Itoa(spec.OOMScoreAdj)), 0)
		}
		if err != nil {
			return nil, fmt.Errorf("set oom_score_adj: %w", err)
		}
		defer func() { _ = os.WriteFile(score, own, 0) }()
	}
	handle, err := os.StartProcess(spec.Path, spec.Args, attributes)
	if err != nil {
		return nil, err
	}
	// The process is there to be read until it is reaped.
	status, _ := readStatus(handle.Pid)
	p := &process{id: processID{handle.Pid, status.StartTicks}, handle: handle}
	children.claimed[p.id] = true
	return p, nil
}

// claim takes an orphan for a child.
func (b *brood) claim(pid int) (*process, error) {
	b.Lock()
	defer b.Unlock()
	status, err := readStatus(pid)
	if err != nil || status.parent != os.Getpid() {
		return nil, fmt.Errorf("the runtime did not leave process %d to the supervisor", pid)
	}
	handle, err := os.FindProcess(pid)
	if err != nil {
		return nil, err
	}
	b.claimed[status.processID] = true
	return &process{id: status.processID, handle: handle}, nil
}

func (b *brood) release(id processID) {
	b.Lock()
	defer b.Unlock()
	delete(b.claimed, id)
}

// adoptOrphans makes the supervisor the parent of its descendants' orphans, which
// is how it gets a container from the runtime, and reaps those that nobody claims.
func (b *brood) adoptOrphans(census *census) {
	exits := make(chan os.Signal, 1)
	signal.Notify(exits, unix.SIGCHLD)
	// If this fails, so does claim.
	_ = unix.Prctl(unix.PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
	go func() {
		for range exits {
			time.Sleep(sweepPause)
			var info unix.Siginfo
			if unix.Waitid(unix.P_ALL, 0, &info, unix.WEXITED|unix.WNOHANG|unix.WNOWAIT, nil) == nil && info.Signo != 0 {
				for !b.sweep(census) {
					time.Sleep(sweepPause)
				}
			}
		}
	}()
}

// sweep reports false if it must be tried again.
func (b *brood) sweep(census *census) bool {
	processes, err := census.take()
	if err != nil || !b.expecting.TryLock() {
		return false
	}
	defer b.expecting.Unlock()
	b.Lock()
	defer b.Unlock()
	for pid, listed := range processes {
		if !listed.dead || listed.parent != os.Getpid() || b.claimed[listed.processID] {
			continue
		}
		// Since the listing it may have been reaped, and its ID used again.
		if now, err := readStatus(pid); err == nil && now.processID == listed.processID {
			_, _ = unix.Wait4(pid, nil, unix.WNOHANG, nil)
		}
	}
	return true
}
