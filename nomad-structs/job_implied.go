package structs

import (
	"slices"
	"strings"
)

// Nomad writes what a job needs of its nodes into the job, as constraints, and exports them
// with it. They speak of Consul and of Nomad's own parts, so no node of Berth's may meet them.

// DropImpliedConstraints removes those from a canonical job. It spares any constraint that differs
// from what Nomad adds, or whose cause is not in the same group: that one is the user's own.
func (j *Job) DropImpliedConstraints() {
	for _, group := range j.TaskGroups {
		group.Constraints = withoutImplied(group.Constraints, group)
		for _, task := range group.Tasks {
			task.Constraints = withoutImplied(task.Constraints, group)
		}
	}
}

func withoutImplied(constraints []*Constraint, group *TaskGroup) []*Constraint {
	kept := slices.DeleteFunc(constraints, group.implies)
	if len(kept) == 0 && len(constraints) > 0 {
		return nil // as in a job that never had any
	}
	return kept
}

// implies reports whether Nomad would have added a constraint to the group or to one of its tasks.
func (g *TaskGroup) implies(c *Constraint) bool {
	comparison := c.Operand + " " + c.RTarget
	switch c.LTarget {
	case "${attr.nomad.service_discovery}":
		return comparison == "= true" && g.hasProvider("nomad")
	case "${attr.consul.version}":
		return comparison == "semver >= 1.8.0" && g.hasProvider("consul")
	case "${attr.consul.grpc}":
		return comparison == "> 0" && g.UsesConnect()
	case "${attr.plugins.cni.version.consul-cni}":
		return comparison == "semver >= 1.4.2" && g.UsesConnect()
	case "${attr.consul.partition}":
		return c.Operand == "=" && g.namesPartition(c.RTarget)
	case "${attr.plugins.cni.version.bridge}", "${attr.plugins.cni.version.firewall}", "${attr.plugins.cni.version.host-local}",
		"${attr.plugins.cni.version.loopback}", "${attr.plugins.cni.version.portmap}":
		isBridge := func(network *NetworkResource) bool { return network.Mode == NetworkModeBridge }
		return comparison == "semver >= 0.4.0" && slices.ContainsFunc(g.Networks, isBridge)
	case "${attr.os.signals}":
		isForeign := func(signal string) bool { return !g.sendsSignal(signal) }
		return c.Operand == ConstraintSetContains && !slices.ContainsFunc(strings.Split(c.RTarget, ","), isForeign)
	}
	return false
}

func (g *TaskGroup) hasProvider(provider string) bool {
	for _, service := range g.AllServices() {
		if service.Provider == provider {
			return true
		}
	}
	return false
}

func (g *TaskGroup) namesPartition(name string) bool {
	names := func(block *Consul) bool { return block != nil && block.Partition == name }
	return names(g.Consul) || slices.ContainsFunc(g.Tasks, func(task *Task) bool { return names(task.Consul) })
}

func (g *TaskGroup) sendsSignal(signal string) bool {
	onChange := func(template *Template) bool { return strings.EqualFold(template.ChangeSignal, signal) }
	return slices.ContainsFunc(g.Tasks, func(task *Task) bool {
		return strings.EqualFold(task.KillSignal, signal) || slices.ContainsFunc(task.Templates, onChange)
	})
}
