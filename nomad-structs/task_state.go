package structs

import "time"

// Values of TaskState.State.
const (
	TaskStatePending = "pending"
	TaskStateRunning = "running"
	TaskStateDead    = "dead"
)

// TaskState is what has become of one task of an allocation.
type TaskState struct {
	State       string
	Failed      bool
	Restarts    uint64
	LastRestart time.Time
	StartedAt   time.Time
	FinishedAt  time.Time
	Events      []*TaskEvent // the most recent, oldest first
}

// TaskEvent is a step in a task's life.
type TaskEvent struct {
	Type           string // such as "Started" or "Terminated"
	Time           int64  // Unix nanoseconds
	DisplayMessage string
	Details        map[string]string `msg:",omitempty"`
	FailsTask      bool              `msg:",omitempty"`
	ExitCode       int               `msg:",omitempty"`
	Signal         int               `msg:",omitempty"`
}
