package state

import (
	"iter"

	"github.com/berth-scheduler/berth/internal/base/errkind"
	structs "github.com/berth-scheduler/berth/nomad-structs"
)

// Namespaces can be deleted once their jobs are all dead, and they have no variables, volumes or network policies.
var Namespaces = declare(&Table[structs.Namespace]{
	name: "namespaces", frame: 2, topic: NamespacesTopic,
	identify: func(n *structs.Namespace) (string, string) { return "", n.Name },
	commands: &commandRules[structs.Namespace]{
		put: 11, delete: 12, name: "Namespace", field: "Namespace", noun: "namespace",
		indexes:     func(n *structs.Namespace) (_, _ *uint64) { return &n.CreateIndex, &n.ModifyIndex },
		checkDelete: checkNamespaceUnused,
	},
})

// Namespace returns a namespace.
func (s *Snapshot) Namespace(name string) *structs.Namespace { return Namespaces.Lookup(s, "", name) }

func checkNamespaceUnused(t *tx, namespace *structs.Namespace) error {
	name := namespace.Name
	if name == structs.DefaultNamespace {
		return errkind.New(errkind.Invalid, "the default namespace cannot be deleted")
	}
	if job := t.liveJob(func(j *structs.Job) bool { return j.Namespace == name }); job != nil {
		return errkind.New(errkind.Conflict, "namespace %q still has job %q: stop its jobs first", name, job.ID)
	}
	for variable := range Variables.Scan(t.txn, byID, nameKey(name)) { // or the next namespace of this name would get its secrets
		return errkind.New(errkind.Conflict, "namespace %q still has variable %q: purge its variables first", name, variable.Name.Path)
	}
	for volume := range volumes.Scan(t.txn, byID, nameKey(name)) {
		return errkind.New(errkind.Conflict, "namespace %q still has volume %q: deregister or delete its volumes first", name, volume.ID)
	}
	for policy := range NetworkPolicies.Scan(t.txn, byID, nameKey(name)) {
		return errkind.New(errkind.Conflict, "namespace %q still has network policy %q: delete its policies first", name, policy.Name)
	}
	return nil
}

// Namespaces yields the namespaces whose name starts with prefix, by name.
func (s *Snapshot) Namespaces(prefix string) iter.Seq[*structs.Namespace] {
	return Namespaces.List(s, "", prefix)
}
