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
