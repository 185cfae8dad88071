// Package driver is the contract between an allocation's runner and the things
// that run its tasks.
package driver

import (
	"context"
	"errors"
	"io"
	"slices"
	"syscall"
	"time"

	"github.com/berth-scheduler/berth/client/internal/network/resolver"
	structs "github.com/berth-scheduler/berth/nomad-structs"
)

// Driver runs tasks so that they outlive the agent.
//
// Each start of a task is a run, with an ID that the runner saves beforehand.
// That ID is all that a restarted agent has, so every method is safe to repeat.
// While a driver cannot tell what became of a request, it keeps trying until the
// context ends; an ended context leaves the run as it is.
type Driver interface {
	// Start starts the run unless it has been started or stopped before, and
	// returns when it began. After an error nothing of it is running.
	Start(ctx context.Context, runID string, task *Task) (time.Time, error)
	// Wait blocks until nothing of the run is left and its logs are complete.
	Wait(ctx context.Context, runID string) (Exit, error)
	// Stop sends the named signal, or the driver's usual one, and has the run
	// killed after timeout. It does not wait. An unknown run will never start.
	Stop(ctx context.Context, runID, signal string, timeout time.Duration) error
	// Forget drops what is kept of a run that has ended.
	Forget(ctx context.Context, runID string) error

	// Signal sends the named signal to a run that still lives. It tries once.
	Signal(ctx context.Context, runID, signal string) error
	// Usage measures a run's processes, by their IDs.
	Usage(ctx context.Context, runID string) (map[int]Usage, error)
	// Runs lists the runs that are not forgotten.
	Runs() ([]string, error)
}

// Usage is what a process has used of the processors since it began, and the bytes it holds now.
type Usage struct {
	User, System time.Duration
	RSS, Swap    uint64
}

// Metered is a Driver whose runs each have a cgroup. Its figures also count
// processes that have ended, and memory that no process maps.
type Metered interface {
	// Totals measures a run as a whole. It returns zeros for one that has ended.
	Totals(ctx context.Context, runID string) (Totals, error)
}

// Notifier is a Driver that can tell whether a run heeds a signal.
type Notifier interface {
	// Notify is Signal for news of a change. It fails where the kernel drops the signal, and the run goes on.
	Notify(ctx context.Context, runID, signal string) error
}

// Confined is a Driver whose runs can be moved between cores as they run.
type Confined interface {
	// Cgroup returns the path of a run's cgroup, or "" if it has none.
	Cgroup(runID string) (string, error)
}

// Caching is a Driver that keeps on disk what it could fetch again.
type Caching interface {
	// DropCache removes what no run needs of that.
	DropCache(ctx context.Context)
}

// Totals is what a run's cgroup has counted.
type Totals struct {
	Usage
	// Cache is the bytes of files held in memory. Memory is all that counts
	// against the limit, and MaxMemory its peak, or zero if the kernel keeps none.
	Cache, Memory, MaxMemory uint64
	ThrottledPeriods         uint64
	ThrottledTime            time.Duration
}

// Task is what to run, with every reference interpolated.
type Task struct {
	Name string
	// Namespace, JobID, Group and AllocID say whose task it is, for labels and names.
	Namespace, JobID, Group, AllocID string

	// Alone is set if the group has no other task, which could change this one's files as it starts.
	Alone bool

	Config map[string]any // the job's config block, as JSON values
	User   string
	// Env is the task's own environment. HostEnv is the part of the agent's
	// that may lie beneath it, for drivers that run on the host's file system.
	Env, HostEnv map[string]string

	AllocDir string // holds the shared directory and every task's
	TaskDir  string

	NetworkNamespace string // empty in host mode
	ResolvConf       string // empty if the task uses the host's
	// DNS has those of its settings that the job or its CNI network chose, for a task in another namespace.
	DNS resolver.Config

	// Ports are all of the allocation's.
	Ports    []structs.AllocatedPort
	Hostname string // empty unless the group's network sets one

	Resources Resources
	Mounts    []Mount

	KillSignal string
	Logs       Logs
	// Progress adds a line, such as how far a download is, to the task's events. It
	// may be called until Start returns, and is never nil.
	Progress func(message string)
}

// Resources is what a task has reserved.
type Resources struct {
	CPU      int64 // MHz
	NodeCPU  int64 // MHz, of all the node's cores
	MemoryMB int64
	// MemoryMaxMB is the hard limit if it is above MemoryMB; -1 lifts the limit.
	MemoryMaxMB int64
	// Cores, if there are any, are those that it may run on: its own, or the shared ones.
	Cores structs.CoreSet
}

// Mount shows a path of the host, which may be a device, inside a task.
type Mount struct {
	Source string
	// Destination is a path in the task's own file system, whose root a relative one starts from.
	Destination string
	ReadOnly    bool
	Propagation string // private, host-to-task or bidirectional
}

// Binder is a Driver whose tasks' config can mount paths of the host.
type Binder interface {
	// BindSources returns those paths as an interpolated config has them. A relative one starts from the task's directory.
	BindSources(config map[string]any) []string
}

// Executor is a Driver that can run another command inside a living run.
type Executor interface {
	// Exec returns the command's exit code. The command is killed when ctx ends.
	Exec(ctx context.Context, runID string, command *Command) (int, error)
}

// Command is what Exec runs. A nil stream is empty or discarded.
type Command struct {
	Args           []string
	Stdin          io.Reader
	Stdout, Stderr io.Writer
	// TTY gives the command a terminal, whose output all goes to Stdout.
	TTY    bool
	Resize <-chan TerminalSize
}

// TerminalSize is in characters.
type TerminalSize struct{ Width, Height uint16 }

// Logs bounds the files that keep a task's output.
type Logs struct {
	Disabled     bool
	MaxFiles     int
	MaxFileBytes int64
}

// Exit is how a run ended.
type Exit struct {
	At           time.Time
	Code, Signal int
	// Stopped is set if Stop came first.
	Stopped bool
	// Lost is set if the exit status is unknown, as after a reboot, or the run never started.
	Lost bool
	// OOMKilled is set if the kernel ended it for exceeding its memory limit.
	OOMKilled bool
}

type permanentError struct{ error }

func (e permanentError) Unwrap() error { return e.error }

// shortages are the node's failures, not the task's, and pass.
var shortages = []syscall.Errno{
	syscall.ENOSPC, syscall.EDQUOT, syscall.ENOMEM, syscall.EAGAIN, syscall.EMFILE, syscall.ENFILE, syscall.ETXTBSY,
}

// Permanent marks a failure to start that a restart would not fix, unless the node was only short of something.
func Permanent(err error) error {
	if errno, ok := errors.AsType[syscall.Errno](err); ok && slices.Contains(shortages, errno) {
		return err
	}
	return permanentError{err}
}

// IsPermanent reports whether err was marked by Permanent.
func IsPermanent(err error) bool {
	_, ok := errors.AsType[permanentError](err)
	return ok
}
