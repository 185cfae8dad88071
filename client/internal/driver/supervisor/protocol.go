// Package supervisor is the process that parents a node's tasks, and the
// agent's way of talking to it.
//
// The supervisor is the agent's own binary, started again with an environment
// variable that this package's init acts on. It outlives the agent, writes the
// tasks' logs and keeps their exit status. Every request is safe to repeat, so
// an agent that died at any point simply asks again. If the supervisor itself
// dies, its successor kills what it left and reports those runs as lost.
package supervisor

import (
	"fmt"
	"os"
	"syscall"
	"time"

	"github.com/opencontainers/runtime-spec/specs-go"

	"github.com/berth-scheduler/berth/client/internal/driver"
	"github.com/berth-scheduler/berth/client/internal/driver/cgroup"
)

// protocolVersion rises when a request gains something that an older supervisor
// must not ignore. After an upgrade the old supervisor keeps running, so a
// request carries the lowest version that covers what it uses.
const protocolVersion = 1

const (
	// dirVariable makes a process the supervisor of the directory it names.
	dirVariable = "BERTH_SUPERVISOR_DIR"
	socketName  = "socket"
	logName     = "log"
)

// A connection carries one request and one answer, each a line of JSON.
const (
	// opHold keeps the supervisor alive until the connection closes.
	opHold   = "hold"
	opStart  = "start"
	opWait   = "wait"
	opStop   = "stop"
	opForget = "forget"
	// opSignal is for a signal that the kernel may drop. A supervisor of the first release does not know it.
	opSignal = "signal"
	// opExec gets its command's streams before its answer. The command ends with the connection.
	opExec = "exec"
)

type request struct {
	Version int
	Op      string
	RunID   string         `json:",omitempty"`
	Spec    *Spec          `json:",omitempty"`
	Signal  syscall.Signal `json:",omitempty"`
	Spare   bool           `json:",omitempty"` // from a signal that the kernel drops
	Timeout time.Duration  `json:",omitempty"`
	Args    []string       `json:",omitempty"`
	TTY     bool           `json:",omitempty"`
}

type answer struct {
	Error     string        `json:",omitempty"`
	Errno     syscall.Errno `json:",omitempty"` // the system's part in Error
	StartedAt time.Time     `json:",omitzero"`
	Dropped   bool          `json:",omitempty"`
	Exit      *driver.Exit  `json:",omitempty"`
}

// remoteError is an error that has come from another process.
type remoteError struct {
	message string
	errno   syscall.Errno
}

func (r remoteError) Error() string { return r.message }
func (r remoteError) Unwrap() error { return r.errno }

// Spec describes a process to start.
type Spec struct {
	// Container, if set, takes the place of all but User and Logs. Its Config mounts ResolvConf.
	Container *Container `json:",omitempty"`

	Path string
	Args []string // including the program's name
	Env  []string
	Dir  string
	User *User `json:",omitempty"`

	// NetworkNamespace, if set, is the file of the namespace to start in.
	NetworkNamespace string `json:",omitempty"`
	// ResolvConf, if set, is a file that the process sees as /etc/resolv.conf.
	ResolvConf  string `json:",omitempty"`
	OOMScoreAdj int    `json:",omitempty"`
	// Cgroup, if set, exists. The process starts in it if the supervisor and the kernel can do that.
	Cgroup cgroup.Group `json:",omitempty"`
	// Logs is nil if output is discarded.
	Logs *Logs `json:",omitempty"`
}

// Container is a process that an OCI runtime sets up. The runtime then exits,
// and leaves the process to the supervisor.
type Container struct {
	Runtime string // the program's path
	Config  *specs.Spec
	// NoPivotRoot is for a host whose root is a ramdisk.
	NoPivotRoot bool `json:",omitempty"`
}

// User is who a process runs as.
type User struct {
	UID, GID uint32
	Groups   []uint32
}

// Logs says where a process's output goes.
type Logs struct {
	AllocDir     string
	Task         string
	MaxFiles     int
	MaxFileBytes int64
}

// socketPath reaches the socket through an open directory, because a socket's
// address holds only 108 bytes.
func socketPath(dir *os.File) string {
	return fmt.Sprintf("/proc/%s/fd/%d/%s", self(), dir.Fd(), socketName)
}

// self names this process in /proc, also to another.
func self() string {
	if pid, err := os.Readlink("/proc/self"); err == nil {
		return pid
	}
	return "self"
}
