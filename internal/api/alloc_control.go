package api

// AllocRestartRequest asks for one task, or without a name for all that are running.
type AllocRestartRequest struct {
	TaskName string
	// AllTasks includes those that have finished.
	AllTasks bool
}

// AllocSignalRequest asks for one task, or without a name for all that are running.
type AllocSignalRequest struct {
	Task   string
	Signal string // SIGKILL if empty
}
