package structs

// DrainCause says why an allocation has not left a draining node.
type DrainCause string

// Values of DrainHold.Cause.
const (
	// DrainNoRoom means that the group has a replica for which no node has room.
	DrainNoRoom DrainCause = "NoRoom"
	// DrainAwaitingHealth means that another replica has yet to prove healthy.
	DrainAwaitingHealth DrainCause = "AwaitingHealth"
	// DrainMaxParallel means that replicas that are down use up the migrate block's max_parallel.
	DrainMaxParallel DrainCause = "MaxParallel"
	// DrainScheduling means that nothing is in the way, and the servers are about to act.
	DrainScheduling DrainCause = "Scheduling"

	DrainBatchRunning DrainCause = "BatchRunning"
	DrainSystemJob    DrainCause = "SystemJobStopsLast"
	DrainPluginInUse  DrainCause = "PluginInUse"
	DrainNodeSilent   DrainCause = "NodeSilent"

	DrainStopping DrainCause = "Stopping"
	// DrainCleaningUp means that the tasks have ended, and the node has yet to undo their networks and mounts.
	DrainCleaningUp      DrainCause = "CleaningUp"
	DrainPluginNotReady  DrainCause = "PluginNotReady"
	DrainVolumeDetaching DrainCause = "VolumeDetaching"
	DrainENIDetaching    DrainCause = "ENIDetaching"

	// DrainDataCopying means that a successor is copying the ephemeral disk, and DrainDataWaiting that none is.
	DrainDataCopying DrainCause = "DataCopying"
	DrainDataWaiting DrainCause = "DataWaiting"
	// DrainUpgradeNeeded means that the node's agent, or a server, is too old to copy the ephemeral disk.
	DrainUpgradeNeeded DrainCause = "UpgradeNeeded"
)

// DrainHold is one allocation that keeps a drain from finishing.
type DrainHold struct {
	AllocID   string
	AllocName string
	Namespace string
	JobID     string
	Cause     DrainCause
	Message   string
	Remedy    string `json:",omitempty"` // empty if waiting is enough
	// Reasons says, for DrainNoRoom, what rules each node out.
	Reasons []RuledOut `json:",omitempty"`
}
