package supervisor

import (
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/opencontainers/runtime-spec/specs-go"

	"github.com/berth-scheduler/berth/client/internal/driver"
)

var errNotRunning = errors.New("the task is not running")

// exec runs a command beside a run, as a family of its own, and sends the caller its streams.
func (t *table) exec(req request, conn *net.UnixConn, gone <-chan struct{}) (*driver.Exit, error) {
	r := t.lookup(req.RunID)
	if r == nil {
		return nil, errNotRunning
	}
	r.mu.Lock()
	task := r.spec
	r.mu.Unlock()
	if task == nil {
		return nil, errNotRunning
	}
	family := family{Mark: newMark()}
	var ends streams
	var p *process
	var err error
	if task.Container != nil {
		p, err = t.container(r.id, task.Container.Runtime).startCommand(task, req, family.Mark, &ends)
	} else {
		p, err = startCommand(*task, req, family.Mark, &ends)
	}
	if err == nil {
		err = sendFiles(conn, ends.callers)
	}
	ends.close()
	if p != nil {
		family.Leader = p.id
	}
	if err == nil {
		exited := make(chan struct{})
		go func() {
			p.awaitExit()
			close(exited)
		}()
		select {
		case <-exited:
		case <-gone:
		case <-r.ended:
		}
	}
	t.lister.killAll(family)
	if p == nil {
		return nil, err
	}
	return new(p.reap()), err
}

// startCommand gives a command the user, environment, directory and network of a plain process.
func startCommand(spec Spec, req request, mark uint64, ends *streams) (p *process, err error) {
	spec.Args, spec.Env = req.Args, commandEnv(spec.Env, req.TTY)
	spec.Path, err = lookPath(req.Args[0], spec.Env)
	if err != nil {
		return nil, err
	}
	if err := ends.open(req.TTY, spec.User); err != nil {
		return nil, err
	}
	return startProcess(&spec, mark, ends.commands, req.TTY)
}

func lookPath(name string, env []string) (string, error) {
	if strings.Contains(name, "/") {
		return name, nil
	}
	searchPath, set := lookupEnv(env, "PATH")
	if !set {
		searchPath = "/usr/local/bin:/usr/bin:/bin"
	}
	for _, dir := range filepath.SplitList(searchPath) {
		path := filepath.Join(dir, name)
		if info, err := os.Stat(path); err == nil && filepath.IsAbs(dir) && info.Mode().IsRegular() && info.Mode()&0o111 != 0 {
			return path, nil
		}
	}
	return "", fmt.Errorf("%q is not in the task's PATH", name)
}

// startCommand has the runtime start a command as it started the container's.
func (c container) startCommand(task *Spec, req request, mark uint64, ends *streams) (*process, error) {
	dir, err := os.MkdirTemp(c.dir, "exec-")
	if err != nil {
		return nil, err
	}
	defer os.RemoveAll(dir)
	process, processFile := *task.Container.Config.Process, filepath.Join(dir, "process.json")
	process.Args, process.Env = req.Args, commandEnv(process.Env, req.TTY)
	if req.TTY {
		process.Terminal = true
		process.ConsoleSize = &specs.Box{Width: terminalWidth, Height: terminalHeight}
	}
	if err := writeJSON(processFile, process); err != nil {
		return nil, err
	}
	args := []string{"exec", "--detach", "--process", processFile}
	if req.TTY {
		return c.startOnTerminal(dir, mark, ends, args)
	}
	if err := ends.open(false, task.User); err != nil {
		return nil, err
	}
	return c.spawn(dir, mark, ends.commands, args)
}

// startOnTerminal takes a terminal from the runtime, since it must be one of the container's own.
func (c container) startOnTerminal(dir string, mark uint64, ends *streams, args []string) (*process, error) {
	opened, err := os.Open(dir)
	if err != nil {
		return nil, err
	}
	defer opened.Close()
	listener, err := net.ListenUnix("unix", &net.UnixAddr{Name: socketPath(opened)})
	if err != nil {
		return nil, err
	}
	defer listener.Close()
	p, err := c.spawn(dir, mark, nil, append(args, "--tty", "--console-socket", socketPath(opened)))
	if err != nil {
		return nil, err
	}
	// The runtime has sent it by now.
	deadline := time.Now().Add(runtimeLimit)
	_ = listener.SetDeadline(deadline)
	conn, err := listener.AcceptUnix()
	if err != nil {
		return p, err
	}
	defer conn.Close()
	_ = conn.SetDeadline(deadline)
	_, ends.callers, err = receiveFiles(conn)
	if err == nil && len(ends.callers) != 1 {
		err = fmt.Errorf("%s gave the command no terminal", c.runtime)
	}
	return p, err
}

// commandEnv names a kind of terminal, since the protocol does not carry the caller's.
func commandEnv(env []string, tty bool) []string {
	if _, set := lookupEnv(env, "TERM"); tty && !set {
		return slices.Concat(env, []string{"TERM=xterm"})
	}
	return env
}

func lookupEnv(env []string, name string) (string, bool) {
	for _, entry := range env {
		if value, ok := strings.CutPrefix(entry, name+"="); ok {
			return value, true
		}
	}
	return "", false
}
