package sandbox

import (
	"cmp"
	"encoding/gob"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"strings"
	"syscall"
	"time"
)

// child is the parent's end of a process.
type child struct {
	tenant    string
	cmd       *exec.Cmd
	link      *net.UnixConn
	send      *gob.Encoder
	receive   *gob.Decoder
	allowance *io.LimitedReader
	stderr    *os.File
	lastWords []byte // once it has ended
	idleFor   time.Duration
}

// OpensAnyDir reports whether a child can use a directory below one that only the caller may enter.
func OpensAnyDir() bool { return os.Geteuid() != 0 || mayMount() }

func start(name, tenant string, limits Limits, place Place) (*child, error) {
	self, err := Executable()
	if err != nil {
		return nil, err
	}
	link, theirs, err := socketPair()
	if err != nil {
		return nil, err
	}
	defer theirs.Close()
	stderr, crash, err := os.Pipe()
	if err != nil {
		link.Close()
		return nil, err
	}
	defer crash.Close()
	c := &child{tenant: tenant, link: link, stderr: stderr, send: gob.NewEncoder(link), allowance: &io.LimitedReader{R: link}}
	c.receive = gob.NewDecoder(c.allowance)
	// The link is the standard output, so that it hides no descriptor that the caller's user may name.
	c.cmd = &exec.Cmd{
		Path: self, Args: []string{childName, name}, Env: append(environment(), place.Env...),
		Stdout: theirs, Stderr: crash,
		// A session of its own has no terminal to prompt on, and can be ended as one.
		SysProcAttr: &syscall.SysProcAttr{Setsid: true},
	}
	if place.AsCaller {
		c.cmd.Stdin = os.Stdin
	} else {
		c.cmd.Dir = cmp.Or(place.Dir, "/")
	}
	hasDir := place.Dir != ""
	order := setUp{Limits: limits, AsCaller: place.AsCaller, HasDir: hasDir, Mounts: hasDir && mayMount(), ResolvConf: place.ResolvConf}
	if order.Mounts {
		separateMounts(c.cmd.SysProcAttr)
	}
	if err := InNetwork(place.Network, c.cmd.Start); err != nil {
		stderr.Close()
		link.Close()
		return nil, err
	}
	_ = c.send.Encode(order) // If the child is gone, the next message fails too.
	return c, nil
}

// environment has what tells the time and finds programs, and nothing that could be a login.
func environment() []string {
	// The second processor is the watchdog's. In a build with cgo, each of malloc's arenas would count as 64 MiB.
	// With the default GOGC, the program's start alone would set off a collection.
	env := []string{"GOMAXPROCS=2", "GOGC=200", "GOTRACEBACK=none", "MALLOC_ARENA_MAX=1"}
	for _, name := range []string{"PATH", "TZ", "ZONEINFO"} {
		if value, set := os.LookupEnv(name); set {
			env = append(env, name+"="+value)
		}
	}
	return env
}

func socketPair() (*net.UnixConn, *os.File, error) {
	syscall.ForkLock.RLock()
	ends, err := syscall.Socketpair(syscall.AF_UNIX, syscall.SOCK_STREAM, 0)
	if err == nil {
		syscall.CloseOnExec(ends[0])
		syscall.CloseOnExec(ends[1])
	}
	syscall.ForkLock.RUnlock()
	if err != nil {
		return nil, nil, err
	}
	ours, theirs := os.NewFile(uintptr(ends[0]), "child"), os.NewFile(uintptr(ends[1]), "parent")
	defer ours.Close()
	link, err := net.FileConn(ours)
	if err != nil {
		theirs.Close()
		return nil, nil, err
	}
	return link.(*net.UnixConn), theirs, nil
}

// waits reports whether an idle child is still there.
func (c *child) waits() (silent bool) {
	if raw, err := c.link.SyscallConn(); err == nil {
		_ = raw.Control(func(fd uintptr) { // A closed link is not silent.
			_, _, err := syscall.Recvfrom(int(fd), make([]byte, 1), syscall.MSG_PEEK)
			silent = errors.Is(err, syscall.EAGAIN)
		})
	}
	return silent
}

// hangUp ends the conversation, from any goroutine.
func (c *child) hangUp() { _ = c.link.SetDeadline(time.Unix(1, 0)) }

// end signals before it waits, since until then the group's number cannot be another's.
func (c *child) end() {
	_ = syscall.Kill(-c.cmd.Process.Pid, syscall.SIGKILL) // It may have ended by itself.
	c.link.Close()
	_ = c.cmd.Wait()                      // explain reads the outcome.
	c.lastWords, _ = io.ReadAll(c.stderr) // Only the child has held the other end.
	c.stderr.Close()
}

// explain says why an ended child gave no result. It does not quote a crash, which may quote a secret.
func (c *child) explain(limits Limits) error {
	said := func(words string) bool { return strings.Contains(string(c.lastWords), words) }
	switch code := c.cmd.ProcessState.ExitCode(); {
	case c.allowance.N <= 0:
		return &LimitError{Excess: fmt.Sprintf("makes more than %d MiB", limits.Output>>20)}
	case code == exitCPU:
		return &LimitError{Excess: fmt.Sprintf("computes for more than %v", limits.CPU)}
	case code == exitSetUp:
		return fmt.Errorf("%w to start: %s", ErrInterrupted, c.lastWords)
	case said("stack overflow"):
		return &LimitError{Excess: "is nested too deeply"}
	case code == exitMemory || said("out of memory") || said("cannot allocate memory"):
		return &LimitError{Excess: limits.memoryExcess()}
	}
	return fmt.Errorf("%w: %v", ErrInterrupted, c.cmd.ProcessState)
}
