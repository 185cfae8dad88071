package supervisor

import (
	"bytes"
	"errors"
	"fmt"
	"log"
	"math/rand/v2"
	"os"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/berth-scheduler/berth/internal/base/retry"
)

// A run's processes are recognised by their session, their parent, or a mark: a
// huge random value in the soft RLIMIT_LOCKS, which Linux has not enforced since
// 2.4. Unlike a session or an environment it survives a daemon's double fork and
// a rewritten process title, and unlike a cgroup it needs no privilege.
const markLimit = unix.RLIMIT_LOCKS

// newMark returns a number in [2^52, 2^53), which every JSON reader keeps whole.
func newMark() uint64 { return 1<<52 | rand.Uint64N(1<<52) }

// status is what the kernel says of a process.
type status struct {
	processID
	parent, session int
	mark            uint64
	user, system    time.Duration
	dead            bool // it only waits to be reaped
}

func readStatus(pid int) (status, error) {
	var buffer [1024]byte // The fields that count end within half of that.
	stat, err := readOnce("/proc/"+strconv.Itoa(pid)+"/stat", buffer[:])
	if err != nil {
		return status{}, err
	}
	// The fields after the name, which may itself hold spaces, start at the third.
	fields := strings.Fields(string(stat[bytes.LastIndexByte(stat, ')')+1:]))
	if len(fields) < 20 {
		return status{}, fmt.Errorf("the status of process %d is too short", pid)
	}
	s := status{processID: processID{PID: pid}}
	s.parent, _ = strconv.Atoi(fields[1])
	s.session, _ = strconv.Atoi(fields[3])
	s.user, s.system = parseTicks(fields[11]), parseTicks(fields[12])
	s.StartTicks, _ = strconv.ParseUint(fields[19], 10, 64)
	// A process whose first thread has exited shows as a zombie while others run.
	s.dead = (fields[0] == "Z" || fields[0] == "X") && (fields[17] == "1" || fields[17] == "0")
	return s, nil
}

// readOnce takes three system calls where os.ReadFile takes ten, and a listing reads a file for each process of the host.
func readOnce(path string, buffer []byte) ([]byte, error) {
	fd, err := unix.Open(path, unix.O_RDONLY|unix.O_CLOEXEC, 0)
	if err != nil {
		return nil, &os.PathError{Op: "open", Path: path, Err: err}
	}
	defer unix.Close(fd)
	for {
		n, err := unix.Read(fd, buffer)
		if err == nil {
			return buffer[:n], nil
		}
		if !errors.Is(err, unix.EINTR) {
			return nil, &os.PathError{Op: "read", Path: path, Err: err}
		}
	}
}

// parseTicks reads a time from /proc, which counts hundredths of a second on every platform.
func parseTicks(digits string) time.Duration {
	ticks, _ := strconv.ParseInt(digits, 10, 64)
	return time.Duration(ticks) * (time.Second / 100)
}

// readMark falls back on /proc because prlimit on another user's process takes
// a capability that root lacks in most containers.
func readMark(pid int) uint64 {
	var limit unix.Rlimit
	if unix.Prlimit(pid, markLimit, nil, &limit) == nil {
		return limit.Cur
	}
	limits, _ := os.ReadFile("/proc/" + strconv.Itoa(pid) + "/limits")
	_, line, _ := strings.Cut(string(limits), "Max file locks")
	soft, _, _ := strings.Cut(strings.TrimSpace(line), " ")
	mark, _ := strconv.ParseUint(soft, 10, 64)
	return mark
}

// lister lists the host's processes. Runs that end together share a listing.
type lister struct {
	mu      sync.Mutex
	takenAt time.Time
	latest  map[int]status
}

// take returns a listing that was begun after the call.
func (c *lister) take() (map[int]status, error) {
	asked := time.Now()
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.takenAt.After(asked) {
		return c.latest, nil
	}
	begun, self := time.Now(), os.Getpid()
	processes, seen := map[int]status{}, map[string]bool{}
	// A process can fork and exit between being listed and being read, so list
	// again while that may have happened.
	for missed := true; missed; {
		entries, err := os.ReadDir("/proc")
		if err != nil {
			return nil, err
		}
		missed = false
		for _, entry := range entries {
			pid, err := strconv.Atoi(entry.Name())
			if err != nil || pid == self || seen[entry.Name()] {
				continue
			}
			seen[entry.Name()] = true
			mark := readMark(pid)
			s, err := readStatus(pid)
			if err == nil {
				s.mark = mark
				processes[pid] = s
			}
			missed = missed || err != nil || s.dead
		}
		// A host that never stands still must not hold up every exit.
		missed = missed && time.Since(begun) < time.Second
	}
	c.takenAt, c.latest = begun, processes
	return processes, nil
}

// killAll kills a family, and returns once none of it lives.
func (c *lister) killAll(f family) {
	for pause := time.Millisecond; ; pause = retry.Double(pause, 0, time.Second) {
		processes, err := c.take()
		members := f.members(processes)
		if err == nil && len(members) == 0 {
			return
		}
		for _, member := range members {
			_ = member.signal(syscall.SIGKILL) // The next listing shows whether it worked.
		}
		if pause == 512*time.Millisecond {
			log.Printf("still waiting for processes %v to die (listing error: %v)", members, err)
		}
		time.Sleep(pause)
	}
}

// members returns the family's living processes.
func (f family) members(processes map[int]status) []processID {
	// Once the leader is gone, its session's ID may be someone else's.
	leads := f.Leader.PID != 0 && processes[f.Leader.PID].processID == f.Leader
	children := map[int][]int{}
	var pending []int
	for pid, s := range processes {
		if f.Mark != 0 && s.mark == f.Mark || leads && s.session == f.Leader.PID {
			pending = append(pending, pid)
		} else {
			children[s.parent] = append(children[s.parent], pid)
		}
	}
	var living []processID
	for i := 0; i < len(pending); i++ {
		s := processes[pending[i]]
		pending = append(pending, children[s.PID]...)
		if !s.dead {
			living = append(living, s.processID)
		}
	}
	return living
}

// signal pins the process before it checks its identity, so that a reused ID is safe.
func (id processID) signal(signal syscall.Signal) error {
	handle, err := os.FindProcess(id.PID)
	if err != nil {
		return err
	}
	defer func() { _ = handle.Release() }()
	if s, err := readStatus(id.PID); err == nil && s.processID == id {
		return handle.Signal(signal)
	}
	return nil
}
