package state

import (
	"iter"

	structs "github.com/berth-scheduler/berth/nomad-structs"
)

// JobsByName pages through the jobs whose ID starts with prefix.
func (s *Snapshot) JobsByName(scope Scope, prefix string) Pager[*JobRecord] {
	return jobs.ByName(s, scope, prefix)
}

// VolumesByName pages through the volumes whose ID starts with prefix.
func (s *Snapshot) VolumesByName(scope Scope, prefix string) Pager[*structs.CSIVolume] {
	return volumes.ByName(s, scope, prefix)
}

// NodesByID pages through the nodes whose ID starts with prefix.
func (s *Snapshot) NodesByID(prefix string) Pager[*structs.Node] {
	return func(c Cursor) iter.Seq[*structs.Node] {
		return func(yield func(*structs.Node) bool) {
			for record := range nodes.ByName(s, Scope{}, prefix)(c) {
				if !yield(record.Node) {
					return
				}
			}
		}
	}
}

// EvalsByCreation pages through evaluations. Given a status, it leaves out the
// open ones or the others, whichever cannot have it.
func (s *Snapshot) EvalsByCreation(scope Scope, status string) Pager[*structs.Evaluation] {
	open := (&structs.Evaluation{Status: status}).Open()
	return evals.mergeLanes(s.txn, scope, func(e *structs.Evaluation) bool { return status == "" || e.Open() == open })
}

// DeploymentsByCreation pages through deployments.
func (s *Snapshot) DeploymentsByCreation(scope Scope) Pager[*structs.Deployment] {
	return deployments.ByCreation(s, scope)
}

// ServiceByID pages through what Service yields.
func (s *Snapshot) ServiceByID(namespace, name string) Pager[*structs.ServiceRegistration] {
	return func(c Cursor) iter.Seq[*structs.ServiceRegistration] {
		var from []byte
		if c.From.Namespace == namespace {
			from = append(serviceKey(namespace, name), nameKey(c.From.ID)...)
		}
		return registrations.seek(s.txn, byID, serviceKey(namespace, name), from, c.Reverse)
	}
}
