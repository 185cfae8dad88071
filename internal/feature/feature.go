// Package feature lets agents of different versions work together.
//
// A feature level names all that a release stores and does. A cluster's level is
// the highest that all of its servers support, and nothing above it enters the
// Raft log. A stored field gives its level in a tag, such as `level:"2"`; one
// without a tag has the level of whatever holds it.
package feature

const (
	// First is the level of the first release.
	First = 1
	// Released is the level of the last release. What it stores and does is frozen.
	Released = 1
	// Latest is the highest level that this version supports.
	Latest = 2
)

// The level from which each feature may be used.
const (
	// DiskMigration copies an ephemeral disk between nodes.
	DiskMigration = 2
	// ReportBatches lets the reports of several nodes share an entry.
	ReportBatches = 2
	// SelfDrain lets a node drain itself when its agent stops, and become eligible when that returns.
	SelfDrain = 2
	// PortsFollowHost moves the ports of running allocations when their node's addresses change.
	PortsFollowHost = 2
	// SharedRanges has the servers hand out the addresses in CNI files, and skip those that other machines use.
	SharedRanges = 2
	// PortPerAddress lets a static port have a holder on each address of a named host network.
	PortPerAddress = 2
	// SharedRoom charges tasks that never run together for the largest of them.
	SharedRoom = 2
	// SealedVolumes encrypts the secrets of volumes, and has servers erase from their disks what was once in the clear.
	SealedVolumes = 2
	// IdentitiesExpire has a node renew named identities that have no ttl, so that their tokens can expire.
	IdentitiesExpire = 2
	// EdDSA allows root keys of that algorithm.
	EdDSA = 2
	// NodeKeys has a node sign the tokens of its tasks' templates.
	NodeKeys = 2
	// StopCauses stores why an allocation stops as a cause, in place of a sentence.
	StopCauses = 2
	// DrainOrder has a drain stop CSI plugins last, and wait for allocations on a silent node.
	DrainOrder = 2
	// RoomStopsDeadline keeps a deployment from failing while it only waits for room.
	RoomStopsDeadline = 2
	// TrialBlocksScaling refuses to scale a job while its canaries await promotion, or its deployment is paused.
	TrialBlocksScaling = 2
	// PromotionNeedsServing refuses to promote a canary that has ceased to serve since it was found healthy.
	PromotionNeedsServing = 2
	// DeferredCountKeepsAddresses keeps the sticky addresses beyond a service's count until that count applies.
	DeferredCountKeepsAddresses = 2
	// OverlapWhileStopping has prohibit_overlap count a launch until its tasks have ended.
	OverlapWhileStopping = 2
	// CollectionWakesJob counts the collection of a job's allocations and evaluations as a change to the job.
	CollectionWakesJob = 2
	// Encryption gives the cluster network the backend wireguard.
	Encryption = 2
	// DeletionMarks stores when each topic of events last had a deletion.
	DeletionMarks = 2
	// NetworkPolicies stores network policies, and keeps the groups that they cover off nodes that cannot enforce them.
	NetworkPolicies = 2
	// JobAdmission checks every new version of a job alike, whichever command makes it.
	JobAdmission = 2
	// Directory gives each service virtual addresses, and nodes a feed of the service network.
	Directory = 2
)
