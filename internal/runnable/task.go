package runnable

import (
	"fmt"
	"maps"
	"path"
	"slices"
	"strings"

	"github.com/berth-scheduler/berth/internal/suggest"
	structs "github.com/berth-scheduler/berth/nomad-structs"
)

// signals are those of Linux, where tasks run, whatever system checks the job.
var signals = strings.Fields(`SIGABRT SIGALRM SIGBUS SIGCHLD SIGCONT SIGFPE SIGHUP SIGILL SIGINT SIGIO SIGKILL
	SIGPIPE SIGPROF SIGPWR SIGQUIT SIGSEGV SIGSTOP SIGSYS SIGTERM SIGTRAP SIGTSTP SIGTTIN SIGTTOU SIGURG
	SIGUSR1 SIGUSR2 SIGVTALRM SIGWINCH SIGXCPU SIGXFSZ`)

var (
	rawExecKeys      = []string{"command", "args", "work_dir"}
	laterRawExecKeys = []string{"cgroup_v1_override", "cgroup_v2_override", "denied_envvars", "oom_score_adj"}
)

// drivers has, for each driver, the check of what a task asks of it.
var drivers = map[string]func(*review, *structs.Task){
	"docker":   (*review).dockerTask,
	"raw_exec": (*review).rawExecTask,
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

func (r *review) rawExecTask(task *structs.Task) {
	r.rawExec(&task.Config)
	if task.Resources.MemoryMaxMB != 0 {
		r.warn(&task.Resources.MemoryMaxMB, "memory_max has no effect: memory is reserved for a raw_exec task but not limited")
	}
}

func (r *review) rawExec(config *map[string]any) {
	if command := (*config)["command"]; command == nil || command == "" {
		r.refuseKey(config, "command", `raw_exec needs a command: add config { command = "..." }`)
	}
	for _, key := range slices.Sorted(maps.Keys(*config)) {
		if fault := rawExecFault(key, (*config)[key]); fault != "" {
			r.refuseKey(config, key, fault)
		}
	}
}

func rawExecFault(key string, value any) string {
	text, isText := value.(string)
	switch {
	case slices.Contains(laterRawExecKeys, key):
		return fmt.Sprintf("the raw_exec setting %q%s: remove it", key, notYet)
	case !slices.Contains(rawExecKeys, key):
		if meant := suggest.Closest(key, rawExecKeys); meant != "" {
			return fmt.Sprintf("raw_exec has no setting %q: did you mean %q?", key, meant)
		}
		return fmt.Sprintf("raw_exec has no setting %q: it takes command, args and work_dir", key)
	case value == nil:
	case key == "args":
		if !isArgumentList(value) {
			return `args must be a list of strings, such as ["-p", "8080"]`
		}
	case !isText:
		return key + " must be one string"
	case key == "work_dir" && text != "" && !path.IsAbs(text) && !strings.HasPrefix(text, "${"):
		return fmt.Sprintf("work_dir must be an absolute path, not %q: start it with ${NOMAD_TASK_DIR} or /", text)
	}
	return ""
}

// isArgumentList admits numbers and booleans too, which stand for their text.
func isArgumentList(value any) bool {
	switch list := value.(type) {
	case []string:
		return true
	case []any:
		return !slices.ContainsFunc(list, func(item any) bool {
			switch item.(type) {
			case nil, []any, map[string]any:
				return true
			}
			return false
		})
	}
	return false
}
