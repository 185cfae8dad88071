package acl

// The capabilities in a namespace to start the children of a job.
const (
	DispatchJob      Capability = "dispatch-job"
	ForcePeriodicJob Capability = "force-periodic-job"
)
