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

// childSet tells the children whose exit status is wanted from the orphans that
// have fallen to the supervisor. Its lock also guards the settings that a child
// takes from the supervisor's own.
type childSet struct {
	sync.Mutex
	claimed map[processID]bool
	// expecting is held, for reading, while an orphan may arrive that will be claimed.
	expecting sync.RWMutex
}

var children = childSet{claimed: map[processID]bool{}}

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
func (s *childSet) claim(pid int) (*process, error) {
	s.Lock()
	defer s.Unlock()
	status, err := readStatus(pid)
	if err != nil || status.parent != os.Getpid() {
		return nil, fmt.Errorf("the runtime did not leave process %d to the supervisor", pid)
	}
	handle, err := os.FindProcess(pid)
	if err != nil {
		return nil, err
	}
	s.claimed[status.processID] = true
	return &process{id: status.processID, handle: handle}, nil
}

func (s *childSet) release(id processID) {
	s.Lock()
	defer s.Unlock()
	delete(s.claimed, id)
}

// adoptOrphans makes the supervisor the parent of its descendants' orphans, which
// is how it gets a container from the runtime, and reaps those that nobody claims.
func (s *childSet) adoptOrphans(lister *lister) {
	exits := make(chan os.Signal, 1)
	signal.Notify(exits, unix.SIGCHLD)
	// If this fails, so does claim.
	_ = unix.Prctl(unix.PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
	go func() {
		for range exits {
			time.Sleep(sweepPause)
			var info unix.Siginfo
			if unix.Waitid(unix.P_ALL, 0, &info, unix.WEXITED|unix.WNOHANG|unix.WNOWAIT, nil) == nil && info.Signo != 0 {
				for !s.sweep(lister) {
					time.Sleep(sweepPause)
				}
			}
		}
	}()
}

// sweep reports false if it must be tried again.
func (s *childSet) sweep(lister *lister) bool {
	processes, err := lister.take()
	if err != nil || !s.expecting.TryLock() {
		return false
	}
	defer s.expecting.Unlock()
	s.Lock()
	defer s.Unlock()
	for pid, listed := range processes {
		if !listed.dead || listed.parent != os.Getpid() || s.claimed[listed.processID] {
			continue
		}
		// Since the listing it may have been reaped, and its ID used again.
		if now, err := readStatus(pid); err == nil && now.processID == listed.processID {
			_, _ = unix.Wait4(pid, nil, unix.WNOHANG, nil)
		}
	}
	return true
}
