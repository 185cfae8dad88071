package supervisor

import (
	"bytes"
	"encoding/json"
	"fmt"
	"log"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"time"
)

// runtimeLimit bounds each call of the runtime, none of which waits for the task.
const runtimeLimit = 2 * time.Minute

// container drives an OCI runtime for one run. Its directory is the bundle, and
// holds the runtime's state too, so removing it leaves nothing behind.
type container struct{ id, runtime, dir string }

func (t *table) container(id, runtime string) container {
	return container{id: id, runtime: runtime, dir: filepath.Join(t.dir, "containers", id)}
}

func (t *table) startContainer(id string, spec *Container, family family, streams []*os.File) (*process, error) {
	t.adopting.Do(func() { children.adoptOrphans(&t.lister) })
	c := t.container(id, spec.Runtime)
	p, err := c.create(spec, family.Mark, streams)
	if err == nil {
		p.holdMounts(strconv.Itoa(p.id.PID))
		err = c.call(c.dir, 0, nil, "start", id)
	}
	if err == nil {
		return p, nil
	}
	t.lister.killAll(family)
	if p != nil {
		p.signal(syscall.SIGKILL)
		p.reap()
	}
	c.remove()
	return nil, err
}

// create returns the container's first process, which waits to be started.
func (c container) create(spec *Container, mark uint64, streams []*os.File) (*process, error) {
	if err := os.MkdirAll(c.dir, 0o700); err != nil {
		return nil, err
	}
	if err := writeJSON(c.path("config.json"), spec.Config); err != nil {
		return nil, err
	}
	args := []string{"create", "--bundle", c.dir}
	if spec.NoPivotRoot {
		args = append(args, "--no-pivot")
	}
	return c.spawn(c.dir, mark, streams, args)
}

// spawn makes a call of the runtime that leaves a process behind, and returns that.
func (c container) spawn(dir string, mark uint64, streams []*os.File, args []string) (*process, error) {
	children.expecting.RLock()
	defer children.expecting.RUnlock()
	pidFile := filepath.Join(dir, "pid")
	if err := c.call(dir, mark, streams, append(args, "--pid-file", pidFile, c.id)...); err != nil {
		return nil, err
	}
	digits, err := os.ReadFile(pidFile)
	if err != nil {
		return nil, err
	}
	pid, err := strconv.Atoi(string(bytes.TrimSpace(digits)))
	if err != nil {
		return nil, fmt.Errorf("read the ID of the task's process: %w", err)
	}
	return children.claim(pid)
}

// remove kills whatever is left in the container's cgroup, and deletes that.
func (c container) remove() {
	if _, err := os.Stat(c.path("state", c.id)); err == nil {
		if err := c.call(c.dir, 0, nil, "delete", "--force", c.id); err != nil {
			log.Printf("cannot delete container %s: %v", c.id, err)
		}
	}
	if err := os.RemoveAll(c.dir); err != nil {
		log.Printf("cannot remove the files of container %s: %v", c.id, err)
	}
}

func (c container) path(elements ...string) string {
	return filepath.Join(c.dir, filepath.Join(elements...))
}

// call runs the runtime to its end. Without streams its output is discarded:
// what it has to say of a failure is in its log, which goes in dir.
func (c container) call(dir string, mark uint64, streams []*os.File, args ...string) error {
	if streams == nil {
		null, err := os.OpenFile(os.DevNull, os.O_RDWR, 0)
		if err != nil {
			return err
		}
		defer null.Close()
		streams = []*os.File{null, null, null}
	}
	logPath := filepath.Join(dir, args[0]+".log")
	p, err := startProcess(&Spec{
		Path: c.runtime, Args: slices.Concat([]string{c.runtime, "--root", c.path("state"), "--log", logPath, "--log-format", "json"}, args),
		Dir: "/", Env: []string{"PATH=/usr/sbin:/usr/bin:/sbin:/bin"},
	}, mark, streams, false)
	if err != nil {
		return err
	}
	defer time.AfterFunc(runtimeLimit, func() { p.signal(syscall.SIGKILL) }).Stop()
	exit := p.reap()
	if exit.Code == 0 && !exit.Lost {
		return nil
	}
	if message := lastError(logPath); message != "" {
		return remoteError{message, errnoIn(message)}
	}
	return fmt.Errorf("%s %s ended with code %d", c.runtime, args[0], exit.Code)
}

// errnoIn returns the system's error that a runtime's message ends in, or 0.
func errnoIn(message string) syscall.Errno {
	message = strings.ToLower(message)
	for errno := syscall.EPERM; errno <= syscall.EDQUOT; errno++ {
		if strings.HasSuffix(message, ": "+errno.Error()) {
			return errno
		}
	}
	return 0
}

func lastError(logPath string) (message string) {
	lines, _ := os.ReadFile(logPath)
	for line := range bytes.Lines(lines) {
		var entry struct{ Level, Msg string }
		if json.Unmarshal(line, &entry) == nil && entry.Level == "error" {
			message = entry.Msg
		}
	}
	return message
}

func writeJSON[T any](path string, value T) error {
	text, err := json.Marshal(value)
	if err != nil {
		return err
	}
	return os.WriteFile(path, text, 0o600)
}
