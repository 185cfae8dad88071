package acl

// Capability is something that a policy allows in a namespace or a node pool.
type Capability string

// The capabilities in a namespace that Berth's routes ask for.
const (
	ListJobs       Capability = "list-jobs"
	ParseJob       Capability = "parse-job"
	ReadJob        Capability = "read-job"
	SubmitJob      Capability = "submit-job"
	ReadLogs       Capability = "read-logs"
	ReadFS         Capability = "read-fs"
	AllocLifecycle Capability = "alloc-lifecycle"
	ReadJobScaling Capability = "read-job-scaling"
	ScaleJob       Capability = "scale-job"
)

// The capabilities in a node pool.
const (
	ReadPool   Capability = "read"
	WritePool  Capability = "write"
	DeletePool Capability = "delete"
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

// Level is how far an area is open. Of several, the greatest holds.
type Level uint8

// The levels. Write includes Read.
const (
	Read Level = iota + 1
	Write
	denied
)
