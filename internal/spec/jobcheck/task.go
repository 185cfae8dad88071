package jobcheck

import (
	"fmt"
	"slices"
	"strings"

	"github.com/berth-scheduler/berth/internal/base/suggest"
	"github.com/berth-scheduler/berth/internal/spec/driver/drivers"
	structs "github.com/berth-scheduler/berth/nomad-structs"
)

// signals are those of Linux, where tasks run, whatever system checks the job.
var signals = strings.Fields(`SIGABRT SIGALRM SIGBUS SIGCHLD SIGCONT SIGFPE SIGHUP SIGILL SIGINT SIGIO SIGKILL
	SIGPIPE SIGPROF SIGPWR SIGQUIT SIGSEGV SIGSTOP SIGSYS SIGTERM SIGTRAP SIGTSTP SIGTTIN SIGTTOU SIGURG
	SIGUSR1 SIGUSR2 SIGVTALRM SIGWINCH SIGXCPU SIGXFSZ`)

// alternatives says what to do in place of a driver that Nomad's users know.
var alternatives = map[string]string{
	"podman":            `use "docker", which runs the same images`,
	"containerd-driver": `use "docker", which runs the same images`,
	"exec2":             `use "exec"`,
	"java":              `use "exec" with command = "java", or "docker" with an image that has a JVM`,
	"qemu":              `use "raw_exec" with QEMU as the command`,
}

func (r *review) task(group *structs.TaskGroup, task *structs.Task) {
	r.driverConfig(group, task)
	r.signal(&task.KillSignal)
	r.identities(task)
	if l := task.Lifecycle; l != nil && l.Sidecar && l.Hook == structs.TaskLifecycleHookPoststop {
		r.warn(&l.Sidecar, "sidecar has no effect on a poststop task")
	}
}

func (r *review) driverConfig(group *structs.TaskGroup, task *structs.Task) {
	spec := drivers.Lookup(task.Driver)
	if spec.Name == "" {
		r.refuse(&task.Driver, missingDriver(task.Driver))
		return
	}
	for _, problem := range spec.Check(group, task) {
		if problem.Warning {
			r.warn(&task.Config, problem.Message)
		} else {
			r.refuseKey(&task.Config, problem.Key, problem.Message)
		}
	}
	if slices.Contains(drivers.Passwords(task), drivers.Redacted) {
		r.refuseKey(&task.Config, "auth", "the password is "+drivers.Redacted+", so the job comes from a view that hides it: "+
			"write the password in, or run `berth job inspect` with a token that may submit the job")
	}
}

// sharesHost reports whether a task has the node's own file system and hostname.
func sharesHost(task *structs.Task) bool {
	spec := drivers.Lookup(task.Driver)
	return spec.Name != "" && !spec.Isolated
}

func missingDriver(name string) string {
	names := drivers.Names()
	alternative, known := alternatives[name]
	if !known {
		if meant := suggest.Closest(name, names); meant != "" {
			return fmt.Sprintf("there is no driver %q: did you mean %q?", name, meant)
		}
		alternative = "use one of " + strings.Join(names, ", ")
	}
	return fmt.Sprintf("the driver %q%s: %s", name, notYet, alternative)
}

func (r *review) signal(field *string) {
	if name := strings.ToUpper(*field); name != "" && !slices.Contains(signals, name) {
		remedy := `use a name such as "SIGTERM"`
		if meant := suggest.Closest("SIG"+strings.TrimPrefix(name, "SIG"), signals); meant != "" {
			remedy = fmt.Sprintf("did you mean %q?", meant)
		}
		r.refuse(field, fmt.Sprintf("%q is not a signal: %s", *field, remedy))
	}
}
