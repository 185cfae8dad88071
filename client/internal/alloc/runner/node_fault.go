package runner

const eventNodeFault = "Node Fault"

// failForNode ends an allocation that the node can no longer serve. Its tasks stop as for any
// failure, and it is replaced at no cost to its job. One that is ending anyway keeps its outcome.
func (r *Runner) failForNode(cause string) {
	if r.ending() || r.NodeFault {
		return
	}
	r.log.Error("giving the allocation up", "error", cause)
	r.Failure, r.NodeFault = r.secrets.redact(cause), true
	for _, spec := range r.Alloc.Group().Tasks {
		if t := r.Tasks[spec.Name]; !t.dead() && !isPoststop(spec) {
			r.blame(t, event(eventNodeFault, cause))
		}
	}
}
