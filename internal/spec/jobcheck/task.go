package jobcheck

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/berth-scheduler/berth/internal/base/suggest"
	structs "github.com/berth-scheduler/berth/nomad-structs"
)

// signals are those of Linux, where tasks run, whatever system checks the job.
var signals = strings.Fields(`SIGABRT SIGALRM SIGBUS SIGCHLD SIGCONT SIGFPE SIGHUP SIGILL SIGINT SIGIO SIGKILL
	SIGPIPE SIGPROF SIGPWR SIGQUIT SIGSEGV SIGSTOP SIGSYS SIGTERM SIGTRAP SIGTSTP SIGTTIN SIGTTOU SIGURG
	SIGUSR1 SIGUSR2 SIGVTALRM SIGWINCH SIGXCPU SIGXFSZ`)

// drivers has, for each driver, the check of what a task asks of it.
var drivers = map[string]func(*review, *structs.Task){
	"docker":   (*review).dockerTask,
	"exec":     (*review).program,
	"raw_exec": (*review).program,
}

// alternatives says what to do in place of a driver that Nomad's users know.
var alternatives = map[string]string{
	"podman":            `use "docker", which runs the same images`,
	"containerd-driver": `use "docker", which runs the same images`,
	"exec2":             `use "exec"`,
	"java":              `use "exec" with command = "java", or "docker" with an image that has a JVM`,
	"qemu":              `use "raw_exec" with QEMU as the command`,
}

func (r *review) task(task *structs.Task) {
	if check, ok := drivers[task.Driver]; ok {
		check(r, task)
	} else {
		r.refuse(&task.Driver, missingDriver(task.Driver))
	}
	r.signal(&task.KillSignal)
	r.identities(task)
	if l := task.Lifecycle; l != nil && l.Sidecar && l.Hook == structs.TaskLifecycleHookPoststop {
		r.warn(&l.Sidecar, "sidecar has no effect on a poststop task")
	}
}

func missingDriver(name string) string {
	names := slices.Sorted(maps.Keys(drivers))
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
