package acl

// Capability is something that a policy allows.
type Capability string

// The capabilities in a namespace that Berth's routes ask for.
const (
	ListJobs       Capability = "list-jobs"
	ParseJob       Capability = "parse-job"
	ReadJob        Capability = "read-job"
	SubmitJob      Capability = "submit-job"
	RegisterJob    Capability = "register-job"
	DeregisterJob  Capability = "deregister-job"
	PurgeJob       Capability = "purge-job"
	EvaluateJob    Capability = "evaluate-job"
	PlanJob        Capability = "plan-job"
	ReadLogs       Capability = "read-logs"
	ReadFS         Capability = "read-fs"
	AllocLifecycle Capability = "alloc-lifecycle"
	ReadJobScaling Capability = "read-job-scaling"
	ScaleJob       Capability = "scale-job"

	DeleteServiceRegistration Capability = "delete-service-registration"
)

// The capabilities over a job's versions and deployments.
const (
	RevertJob         Capability = "revert-job"
	StableJob         Capability = "stable-job"
	PromoteDeployment Capability = "promote-deployment"
	PauseDeployment   Capability = "pause-deployment"
	FailDeployment    Capability = "fail-deployment"
	SetAllocHealth    Capability = "set-alloc-health-deployment"
)

// The capabilities in an area or a node pool.
const (
	Read   Capability = "read"
	Write  Capability = "write"
	Delete Capability = "delete"
)

// The further capabilities in the area Operator.
const (
	SnapshotSave  Capability = "snapshot-save"
	KeyringRead   Capability = "keyring-read"
	KeyringRotate Capability = "keyring-rotate"
	KeyringDelete Capability = "keyring-delete"
)

// deny outranks whatever else is granted on the same name.
const deny Capability = "deny"

// Area is a part of the cluster that a policy opens as a whole.
type Area string

// The areas that Berth's routes ask for.
const (
	Agent    Area = "agent"
	Node     Area = "node"
	Operator Area = "operator"
)

// The capabilities in a namespace to start the children of a job.
const (
	DispatchJob      Capability = "dispatch-job"
	ForcePeriodicJob Capability = "force-periodic-job"
)

// The capabilities for running a command in a task. One whose driver does not
// keep it from the node's files takes both.
const (
	AllocExec     Capability = "alloc-exec"
	AllocNodeExec Capability = "alloc-node-exec"
)

// The capabilities in a namespace that are about volumes.
const (
	CSIListVolume     Capability = "csi-list-volume"
	CSIReadVolume     Capability = "csi-read-volume"
	CSIMountVolume    Capability = "csi-mount-volume"
	CSIWriteVolume    Capability = "csi-write-volume"
	CSIRegisterPlugin Capability = "csi-register-plugin"
)

// WriteNetworkPolicy is the capability in a namespace to change its network policies. No value of the key
// policy includes it, so that who submits a job cannot lift what limits it.
const WriteNetworkPolicy Capability = "write-network-policy"

// The capabilities on a host volume.
const (
	MountReadOnly  Capability = "mount-readonly"
	MountReadWrite Capability = "mount-readwrite"
)

// Plugin is the area of storage plugins. It has ListPlugins, and Read.
const Plugin Area = "plugin"

// ListPlugins is a capability in the area Plugin.
const ListPlugins Capability = "list"
