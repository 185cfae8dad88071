package acl

// The capabilities for running a command in a task. One whose driver does not
// keep it from the node's files takes both.
const (
	AllocExec     Capability = "alloc-exec"
	AllocNodeExec Capability = "alloc-node-exec"
)
