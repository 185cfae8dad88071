package api

import structs "github.com/berth-scheduler/berth/nomad-structs"

// ExecInput is a WebSocket message to a command in a task. An empty one keeps the connection alive.
type ExecInput struct {
	Stdin   *ExecData     `json:"stdin,omitempty"`
	TTYSize *TerminalSize `json:"tty_size,omitempty"`
}

// ExecOutput is a message from the command. The last has Exited and Result.
type ExecOutput struct {
	Stdout *ExecData   `json:"stdout,omitempty"`
	Stderr *ExecData   `json:"stderr,omitempty"`
	Exited bool        `json:"exited,omitempty"`
	Result *ExecResult `json:"result,omitempty"`
}

// ExecData is a piece of a stream, or its end.
type ExecData struct {
	Data  []byte `json:"data,omitempty"`
	Close bool   `json:"close,omitempty"`
}

// ExecResult is how a command ended.
type ExecResult struct {
	ExitCode int `json:"exit_code"`
}

// TerminalSize is in characters.
type TerminalSize struct {
	Height uint16 `json:"height,omitempty"`
	Width  uint16 `json:"width,omitempty"`
}

// JobAction is an entry of /v1/job/:id/actions.
type JobAction struct {
	structs.Action
	TaskName, TaskGroupName string
}
