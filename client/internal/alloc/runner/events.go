package runner

import (
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/berth-scheduler/berth/client/internal/driver"
	structs "github.com/berth-scheduler/berth/nomad-structs"
)

// The types of task event, under Nomad's names.
const (
	eventReceived       = "Received"
	eventTaskSetup      = "Task Setup"
	eventSetupFailure   = "Setup Failure"
	eventDriverFailure  = "Driver Failure"
	eventDriver         = "Driver"
	eventDownloading    = "Downloading Artifacts"
	eventDownloadFailed = "Failed Artifact Download"
	eventTemplate       = "Template"
	eventStarted        = "Started"
	eventTerminated     = "Terminated"
	eventRestarting     = "Restarting"
	eventNotRestarting  = "Not Restarting"
	eventSiblingFailed  = "Sibling Task Failed"
	eventLeaderDead     = "Leader Task Dead"
	eventMainDead       = "Main Tasks Dead"
	eventShutdownDelay  = "Waiting for shutdown delay"
	eventKilling        = "Killing"
	eventRestartSignal  = "Restart Signaled"
	eventSignaling      = "Signaling"
	eventCutOff         = "Disconnected"
	eventKilled         = "Killed"
)

// quotingEvents have text from outside the runner, which may quote what a task's references came to.
var quotingEvents = []string{
	eventSetupFailure, eventDriverFailure, eventDriver, eventDownloadFailed, eventTemplate, eventSignaling, eventNodeFault,
}

const (
	maxEvents = 10
	// maxEventText bounds, in bytes, what a message that quotes the job or a plugin adds to the cluster's state.
	maxEventText = 4 << 10
	// lostExitCode stands for an exit status that nobody saw.
	lostExitCode = -1
)

// event takes its details as alternating keys and values.
func event(kind, message string, details ...string) structs.TaskEvent {
	e := structs.TaskEvent{Type: kind, DisplayMessage: message, Details: map[string]string{}}
	for i := 0; i < len(details); i += 2 {
		e.Details[details[i]] = details[i+1]
	}
	return e
}

func clip(text string) string {
	if len(text) > maxEventText {
		text = text[:maxEventText] + "..."
	}
	return strings.ToValidUTF8(text, "?")
}

func setupEvent(message string) structs.TaskEvent {
	return event(eventTaskSetup, message, "message", message)
}

func restartingEvent(delay time.Duration, reason string) structs.TaskEvent {
	message := fmt.Sprintf("Task restarting in %v", delay)
	if reason != reasonWithinPolicy {
		message = reason + " - " + message
	}
	return event(eventRestarting, message, "restart_reason", reason, "start_delay", strconv.FormatInt(int64(delay), 10))
}

func signalEvent(signal, reason string) structs.TaskEvent {
	message := "Task being sent signal " + signal
	if reason != "" {
		message += ": " + reason
	}
	return event(eventSignaling, message, "task_signal", signal, "task_signal_reason", reason)
}

func terminatedEvent(exit driver.Exit) structs.TaskEvent {
	if exit.Lost {
		exit.Code = lostExitCode
	}
	e := event(eventTerminated, fmt.Sprintf("Exit Code: %d", exit.Code),
		"exit_code", strconv.Itoa(exit.Code), "signal", strconv.Itoa(exit.Signal), "oom_killed", strconv.FormatBool(exit.OOMKilled))
	e.ExitCode = exit.Code
	e.Signal = exit.Signal
	e.Time = exit.At.UnixNano()
	if exit.Signal != 0 {
		e.DisplayMessage += fmt.Sprintf(", Signal: %d", exit.Signal)
	}
	cause := ""
	switch {
	case exit.Lost:
		cause = "the task was lost when the host rebooted or its supervisor died"
	case exit.OOMKilled:
		cause = "OOM Killed"
	}
	if cause != "" {
		e.DisplayMessage += fmt.Sprintf(", Exit Message: %q", cause)
		e.Details["exit_message"] = cause
	}
	return e
}

func (r *Runner) emit(t *task, e structs.TaskEvent) {
	if e.Time == 0 {
		e.Time = time.Now().UnixNano()
	}
	// A secret that is cut short would no longer be found.
	show := clip
	if slices.Contains(quotingEvents, e.Type) {
		show = func(text string) string { return clip(r.secrets.redact(text)) }
	}
	e.DisplayMessage, e.Details = show(e.DisplayMessage), maps.Clone(e.Details)
	for key, text := range e.Details {
		if key != "fails_task" {
			e.Details[key] = show(text)
		}
	}
	t.Events = append(t.Events[max(len(t.Events)-maxEvents+1, 0):], &e)
	r.changed()
}

func (r *Runner) emitToLiving(e structs.TaskEvent) {
	for _, t := range r.Tasks {
		if !t.dead() {
			r.emit(t, e)
		}
	}
}

func (r *Runner) finish(t *task) {
	t.State, t.FinishedAt = structs.TaskStateDead, time.Now()
	t.Tokens, t.Rendered = nil, nil
	t.haltFiles()
	r.changed()
}

// blame emits the event that makes a task a failed one.
func (r *Runner) blame(t *task, e structs.TaskEvent) {
	e.FailsTask, e.Details["fails_task"] = true, "true"
	t.Failed = true
	r.emit(t, e)
}

func (r *Runner) fail(t *task, e structs.TaskEvent) {
	r.blame(t, e)
	r.finish(t)
}

// failTask is for a task without a run, which lacks something that it needs.
func (r *Runner) failTask(spec *structs.Task, t *task, cause string) {
	r.log.Error("cannot start a task", "task", spec.Name, "error", cause)
	r.fail(t, event(eventSetupFailure, cause, "setup_error", cause))
}

func (t *task) lastEventIs(kind string) bool {
	return len(t.Events) > 0 && t.Events[len(t.Events)-1].Type == kind
}
