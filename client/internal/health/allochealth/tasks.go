package allochealth

import (
	"fmt"
	"strings"
	"time"

	"github.com/berth-scheduler/berth/client/internal/alloc/runner"
	structs "github.com/berth-scheduler/berth/nomad-structs"
)

func isPoststop(task *structs.Task) bool {
	return task.Lifecycle != nil && task.Lifecycle.Hook == structs.TaskLifecycleHookPoststop
}

// mayFinish reports whether a task is meant to end while the others run on.
func mayFinish(task *structs.Task) bool {
	return task.Lifecycle != nil && !task.Lifecycle.Sidecar || isPoststop(task)
}

// failure says why the allocation can never become healthy, or returns "".
func failure(status runner.Status) string {
	for _, task := range status.Group.Tasks {
		if state := status.Report.TaskStates[task.Name]; state.Failed {
			return fmt.Sprintf("task %q failed%s", task.Name, lately(state))
		}
	}
	if status.Report.ClientStatus == structs.AllocClientFailed {
		return "the allocation failed: " + status.Report.ClientDescription
	}
	for _, task := range status.Group.Tasks {
		if state := status.Report.TaskStates[task.Name]; state.State == structs.TaskStateDead && !mayFinish(task) {
			return fmt.Sprintf("task %q has ended%s", task.Name, lately(state))
		}
	}
	return ""
}

// idleTask names a task that should be running and is not, or returns "".
func idleTask(status runner.Status) (fault string) {
	for _, task := range status.Group.Tasks {
		state := status.Report.TaskStates[task.Name]
		prestart := task.Lifecycle != nil && task.Lifecycle.Hook == structs.TaskLifecycleHookPrestart
		var own string
		switch {
		case isPoststop(task):
		case state.State == structs.TaskStatePending || status.Runs[task.Name].Stopping:
			own = fmt.Sprintf("task %q is not running%s", task.Name, lately(state))
		case state.State == structs.TaskStateRunning && prestart && mayFinish(task):
			own = fmt.Sprintf("the prestart task %q has not finished", task.Name)
		}
		// The others wait for a prestart task, and a poststart task for the others.
		if own != "" && prestart {
			return own
		} else if own != "" && (fault == "" || task.Lifecycle == nil) {
			fault = own
		}
	}
	return fault
}

// lately gives a task's last two events, which are usually a cause and what came of it.
func lately(state *structs.TaskState) string {
	var messages []string
	for _, event := range state.Events[max(0, len(state.Events)-2):] {
		messages = append(messages, event.DisplayMessage)
	}
	if len(messages) == 0 {
		return ""
	}
	return " (" + strings.Join(messages, "; ") + ")"
}

// LastStart returns when any of the allocation's tasks last started.
func LastStart(status runner.Status) (last time.Time) {
	for _, state := range status.Report.TaskStates {
		if state.StartedAt.After(last) {
			last = state.StartedAt
		}
	}
	return last
}
