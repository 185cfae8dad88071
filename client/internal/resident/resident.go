// Package resident runs a part of Berth in a process that outlives the agent. The next agent finds that
// process again, and replaces it if it has died or is of another build.
//
// So a resident process and its agent need no versioned protocol. In return, the agent must be able
// to give a new process all that the last one had.
package resident

import (
	"errors"
	"fmt"
	"io/fs"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"sync"
	"syscall"
	"time"
)

const (
	// programVariable makes a process the program that it names. Its one argument is its directory.
	programVariable = "BERTH_RESIDENT"
	// self is the running program even if an upgrade has replaced its file.
	self = "/proc/self/exe"

	socketName = "socket"
	logName    = "log"
	// pidName is locked for as long as the process lives.
	pidName = "pid"

	socketFD, pidFD = 3, 4

	exitTimeout = 5 * time.Second
)

// A Program is what a resident process does.
type Program struct {
	// Name is what ps shows, in at most 15 characters. Whoever stops the agent by its name must not hit it.
	Name string
	// Serve answers the agent's connections. The process ends when it returns, or when its directory is deleted.
	Serve func(dir string, listener *net.UnixListener) error
}

// ServeIfAsked never returns in a process that was started as the program. Call it from an init function.
func (p Program) ServeIfAsked() {
	if os.Getenv(programVariable) != p.Name || len(os.Args) != 2 {
		return
	}
	// Other packages' init functions may not have run, and the main goroutine is tied to its thread until they have.
	ended := make(chan error)
	go func() { ended <- p.serve(os.Args[1]) }()
	go func() { ended <- awaitRemoval(filepath.Join(os.Args[1], socketName)) }()
	if err := <-ended; err != nil {
		fmt.Fprintln(os.Stderr, time.Now().Format(time.RFC3339), err)
		os.Exit(1)
	}
	os.Exit(0)
}

func (p Program) serve(dir string) error {
	_ = os.WriteFile("/proc/self/comm", []byte(p.Name), 0) // Only its name in ps depends on it.
	syscall.CloseOnExec(pidFD)
	// The agent writes this too, unless it dies first.
	if _, err := syscall.Pwrite(pidFD, []byte(strconv.Itoa(os.Getpid())), 0); err != nil {
		return err
	}
	socket := os.NewFile(socketFD, socketName)
	listener, err := net.FileListener(socket)
	socket.Close()
	if err != nil {
		return err
	}
	return p.Serve(dir, listener.(*net.UnixListener))
}

func awaitRemoval(path string) error {
	for {
		time.Sleep(time.Second)
		if _, err := os.Stat(path); errors.Is(err, fs.ErrNotExist) {
			return nil
		}
	}
}

// A Process is the one process of a program in a directory. It is safe for concurrent use.
type Process struct {
	program Program
	dir     string
	mu      sync.Mutex
}

// In starts nothing. The directory is the process's alone.
func (p Program) In(dir string) *Process { return &Process{program: p, dir: dir} }

// Log returns the file that has the process's standard error.
func (p *Process) Log() string { return filepath.Join(p.dir, logName) }

// Ensure starts the process unless one of this build runs, and reports whether it did.
// It costs a few system calls otherwise, so a repair loop may call it on every pass.
func (p *Process) Ensure() (started bool, err error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.Current() {
		return false, nil
	}
	if err := p.stop(); err != nil {
		return false, err
	}
	if err := p.start(); err != nil {
		return false, fmt.Errorf("start %s: %w", p.program.Name, err)
	}
	return true, nil
}

// Current reports whether a process of this build runs.
func (p *Process) Current() bool {
	pid, alive := p.find()
	_, err := os.Stat(filepath.Join(p.dir, socketName))
	return err == nil && alive && runsThisBuild(pid)
}

// Dial connects to the process that Ensure left. It need not have begun to accept.
func (p *Process) Dial() (*net.UnixConn, error) {
	dir, err := os.Open(p.dir)
	if err != nil {
		return nil, err
	}
	defer dir.Close()
	conn, err := net.DialUnix("unix", nil, socketIn(dir))
	if failure, ok := errors.AsType[*net.OpError](err); ok {
		return nil, fmt.Errorf("%s does not answer (%w): see %s", p.program.Name, failure.Err, p.Log())
	}
	return conn, err
}

// Stop kills the process, if there is one, and returns once it is gone.
func (p *Process) Stop() error {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.stop()
}

func (p *Process) stop() error {
	for deadline := time.Now().Add(exitTimeout); time.Now().Before(deadline); time.Sleep(2 * time.Millisecond) {
		pid, alive := p.find()
		if !alive {
			return nil
		}
		if pid > 0 {
			_ = syscall.Kill(pid, syscall.SIGKILL) // The lock tells whether it has ended.
		}
	}
	return fmt.Errorf("%s does not end: kill the process that %s names", p.program.Name, filepath.Join(p.dir, pidName))
}

// find returns the ID 0 for a process that has yet to write it.
func (p *Process) find() (pid int, alive bool) {
	file, err := os.Open(filepath.Join(p.dir, pidName))
	if err != nil {
		return 0, false
	}
	defer file.Close()
	if syscall.Flock(int(file.Fd()), syscall.LOCK_SH|syscall.LOCK_NB) == nil {
		_ = syscall.Flock(int(file.Fd()), syscall.LOCK_UN) // A child between fork and exec would keep it.
		return 0, false
	}
	_, _ = fmt.Fscan(file, &pid)
	return pid, true
}

func runsThisBuild(pid int) bool {
	own, errOwn := os.Stat(self)
	other, errOther := os.Stat(fmt.Sprintf("/proc/%d/exe", pid))
	return errOwn == nil && errOther == nil && os.SameFile(own, other)
}

// start makes the lock and the socket before the process, so that the next agent cannot miss it and start another.
func (p *Process) start() error {
	if err := os.MkdirAll(p.dir, 0o700); err != nil {
		return err
	}
	lock, err := os.OpenFile(filepath.Join(p.dir, pidName), os.O_RDWR|os.O_CREATE|os.O_TRUNC, 0o600)
	if err != nil {
		return err
	}
	defer lock.Close()
	if err := syscall.Flock(int(lock.Fd()), syscall.LOCK_EX|syscall.LOCK_NB); err != nil {
		return err
	}
	socket, err := p.listen()
	if err != nil {
		return err
	}
	defer socket.Close()
	log, err := os.OpenFile(p.Log(), os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600)
	if err != nil {
		return err
	}
	defer log.Close()
	dir, err := filepath.Abs(p.dir)
	if err != nil {
		return err
	}
	cmd := &exec.Cmd{
		Path: self, Args: []string{p.program.Name, dir}, Env: []string{programVariable + "=" + p.program.Name}, Dir: "/",
		Stderr: log, ExtraFiles: []*os.File{socket, lock},
		// A session of its own keeps the terminal's signals away.
		SysProcAttr: &syscall.SysProcAttr{Setsid: true},
	}
	if err := cmd.Start(); err != nil {
		return err
	}
	_, err = lock.WriteAt([]byte(strconv.Itoa(cmd.Process.Pid)), 0)
	go func() { _ = cmd.Wait() }() // The next Ensure finds that it is gone.
	return err
}

func (p *Process) listen() (*os.File, error) {
	if err := os.RemoveAll(filepath.Join(p.dir, socketName)); err != nil {
		return nil, err
	}
	dir, err := os.Open(p.dir)
	if err != nil {
		return nil, err
	}
	defer dir.Close()
	listener, err := net.ListenUnix("unix", socketIn(dir))
	if err != nil {
		return nil, err
	}
	defer listener.Close()
	listener.SetUnlinkOnClose(false)
	return listener.File()
}

// socketIn names the socket by way of its open directory, since the whole path may be too long for an address.
func socketIn(dir *os.File) *net.UnixAddr {
	return &net.UnixAddr{Name: fmt.Sprintf("/proc/self/fd/%d/%s", dir.Fd(), socketName)}
}
