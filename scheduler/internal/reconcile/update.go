package reconcile

import (
	"cmp"
	"maps"
	"reflect"

	structs "github.com/berth-scheduler/berth/nomad-structs"
)

// sameTasks reports whether a group's running allocations can take on a new
// version as they are. It names what may differ, so a new field restarts tasks
// until it is listed here.
func sameTasks(oldJob *structs.Job, old *structs.TaskGroup, newJob *structs.Job, updated *structs.TaskGroup) bool {
	return oldJob.Type == newJob.Type && maps.Equal(oldJob.Meta, newJob.Meta) &&
		!tightens(oldJob.Constraints, newJob.Constraints) && !tightens(old.Constraints, updated.Constraints) &&
		reflect.DeepEqual(withoutLiveSettings(old), withoutLiveSettings(updated))
}

// tightens reports whether a distinct_hosts or distinct_property constraint is
// new. Other constraints can be checked against each allocation's node alone.
func tightens(old, updated []*structs.Constraint) bool {
	had := map[structs.Constraint]bool{}
	for _, constraint := range old {
		had[*constraint] = true
	}
	for _, c := range updated {
		if (c.Operand == structs.ConstraintDistinctHosts || c.Operand == structs.ConstraintDistinctProperty) && !had[*c] {
			return true
		}
	}
	return false
}

// withoutLiveSettings returns a group without the settings that can change under a running task.
func withoutLiveSettings(group *structs.TaskGroup) structs.TaskGroup {
	g := *group
	g.Count = nil
	g.Scaling = nil
	g.Constraints = nil
	g.ShutdownDelay = 0
	g.Affinities, g.Spreads = nil, nil
	g.Services = proxiesOf(group)
	g.RestartPolicy = nil
	g.ReschedulePolicy = nil
	g.Update = nil
	g.Migrate = nil
	g.Disconnect = nil
	g.Tasks = make([]*structs.Task, len(group.Tasks))
	for i, task := range group.Tasks {
		t := *task
		t.Constraints = nil
		t.RestartPolicy = nil
		t.KillTimeout = nil
		t.KillSignal = ""
		t.ShutdownDelay = 0
		t.Affinities, t.Services = nil, nil
		g.Tasks[i] = &t
	}
	return g
}

// proxiesOf returns the parts of a group's services that Connect makes into rules and variables when an allocation starts.
func proxiesOf(group *structs.TaskGroup) (services []*structs.Service) {
	for _, service := range group.Services {
		if service.Sidecar() != nil {
			sidecar := &structs.ConsulSidecarService{Proxy: cmp.Or(service.Proxy(), &structs.ConsulProxy{})}
			services = append(services, &structs.Service{PortLabel: service.PortLabel, Connect: &structs.ConsulConnect{SidecarService: sidecar}})
		}
	}
	return services
}
