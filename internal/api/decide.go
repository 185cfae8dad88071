package api

// The headers with which an agent asks a server about rights.
const (
	// HeaderDecideOnly asks whether a request would be admitted, without running it. The answer is then 204.
	HeaderDecideOnly = "X-Berth-Decide-Only"
	// HeaderOtherTask adds one more workload identity to that question, and may be given MaxOtherTasks times.
	HeaderOtherTask = "X-Berth-Other-Task"
	// HeaderAdmitted answers with a 1 or a 0 for each.
	HeaderAdmitted = "X-Berth-Admitted"
)

// MaxOtherTasks bounds the signatures that one request makes a server check.
const MaxOtherTasks = 128
