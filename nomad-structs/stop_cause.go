package structs

import "strings"

// StopCause is why an allocation was told to stop. The numbers are stored, so add only at the end.
type StopCause uint8

// The causes of stops. The zero value is that of an allocation that was not told to stop.
const (
	StopNotNeeded StopCause = iota + 1
	StopJobStopped
	StopUpdated
	StopMigrated
	StopRescheduled
	StopReplaced
	StopNodeDown
	StopDuplicate
	StopPredecessorLost
	StopCanaryDropped
	StopNodeInfeasible
	StopRequested
	StopRetryRequested
	StopPreempted // the detail is the preemptor's ID
	StopAttachmentRefused
	StopVolumeDetached
	StopMachineTerminated
	StopNodePurged
	StopClusterRestored
	StopNodeFault
	StopHostAddressLost // the detail says which
)

// stopMessages is what users read. It is neither stored nor compared, and may be reworded.
var stopMessages = [...]string{
	StopNotNeeded:         "alloc not needed due to job update",
	StopJobStopped:        "alloc not needed as the job is stopped",
	StopUpdated:           "alloc is being updated due to job update",
	StopMigrated:          "alloc is being migrated",
	StopRescheduled:       "alloc was rescheduled because it failed",
	StopReplaced:          "alloc was replaced because it ended",
	StopNodeDown:          "alloc is lost since its node is down",
	StopDuplicate:         "alloc not needed as another one runs in its place",
	StopPredecessorLost:   "alloc cannot start since the one that it replaces is on a lost node",
	StopCanaryDropped:     "alloc not needed as its deployment was not promoted",
	StopNodeInfeasible:    "alloc not needed as its node no longer suits the job",
	StopRequested:         "alloc was stopped on request",
	StopRetryRequested:    "alloc was rescheduled on request",
	StopPreempted:         "Preempted by alloc ID ",
	StopAttachmentRefused: "alloc is being moved since an attachment was refused",
	StopVolumeDetached:    "alloc is lost since its volume was detached",
	StopMachineTerminated: "alloc is lost since its machine was terminated",
	StopNodePurged:        "alloc is lost since its node was purged",
	StopClusterRestored:   "alloc is lost since the cluster was restored",
	StopNodeFault:         "alloc was replaced because its node could not run it",
	StopHostAddressLost:   "alloc is being replaced since ",
}

// level1Sentences is what feature level 1 stores in place of a cause. Its servers decide by these words, so they are frozen.
var level1Sentences = [...]string{
	StopNotNeeded:         "alloc not needed due to job update",
	StopJobStopped:        "alloc not needed as the job is stopped",
	StopUpdated:           "alloc is being updated due to job update",
	StopMigrated:          "alloc is being migrated",
	StopRescheduled:       "alloc was rescheduled because it failed",
	StopReplaced:          "alloc was replaced because it ended",
	StopNodeDown:          "alloc is lost since its node is down",
	StopDuplicate:         "alloc not needed as another one runs in its place",
	StopPredecessorLost:   "alloc cannot start since the one that it replaces is on a lost node",
	StopCanaryDropped:     "alloc not needed as its deployment was not promoted",
	StopNodeInfeasible:    "alloc not needed as its node no longer suits the job",
	StopRequested:         "alloc was stopped on request",
	StopRetryRequested:    "alloc was rescheduled on request",
	StopPreempted:         "Preempted by alloc ID ",
	StopAttachmentRefused: "alloc is being moved since an attachment was refused",
	StopVolumeDetached:    "alloc is lost since its volume was detached",
	StopMachineTerminated: "alloc is lost since its machine was terminated",
	StopNodePurged:        "alloc is lost since its node was purged",
	StopClusterRestored:   "alloc is lost since the cluster was restored",
}

// Level1Sentence returns the stored form of a cause at feature level 1, or "" for one that cannot arise there.
func (c StopCause) Level1Sentence() string {
	if int(c) < len(level1Sentences) {
		return level1Sentences[c]
	}
	return ""
}

// WhyStopped returns why the allocation was told to stop, at whatever feature level that was.
func (a *Allocation) WhyStopped() StopCause {
	if a.StopCause != 0 || a.StopText == "" {
		return a.StopCause
	}
	for i, sentence := range level1Sentences[1:] {
		if strings.HasPrefix(a.StopText, sentence) {
			return StopCause(i + 1)
		}
	}
	return 0
}

// StopMessage tells users why the allocation was told to stop. The API calls it DesiredDescription.
func (a *Allocation) StopMessage() string { return stopMessages[a.StopCause] + a.StopText }
