package jobcheck

import structs "github.com/berth-scheduler/berth/nomad-structs"

// scaling warns of policies. Nomad too only stores them, for a separate program to act on.
func (r *review) scaling(group *structs.TaskGroup) {
	const noAutoscaler = " has no effect: Berth has no autoscaler, and does not serve policies to Nomad's; "
	if block := group.Scaling; block != nil && len(block.Policy) > 0 {
		r.warn(&block.Policy, "the scaling policy"+noAutoscaler+`change the count with "berth job scale"`)
	}
	for _, task := range group.Tasks {
		for _, block := range task.ScalingPolicies {
			r.warn(block, `a task's "scaling" block`+noAutoscaler+`the task gets what "resources" asks for`)
		}
	}
}
