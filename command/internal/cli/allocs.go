package cli

import (
	"github.com/berth-scheduler/berth/internal/api"
)

func (s *Session) AllocTable(allocs []*api.AllocationStub) Table {
	t := Table{{"ID", "Node ID", "Task Group", "Version", "Desired", "Status", "Created", "Modified"}}
	for _, a := range allocs {
		t.Add(s.ID(a.ID), s.ID(a.NodeID), a.TaskGroup, a.JobVersion, a.DesiredStatus,
			a.ClientStatus, s.When(a.CreateTime), s.When(a.ModifyTime))
	}
	return t
}

func HealthOf(status *api.AllocDeploymentStatus) string {
	health := "unset"
	switch {
	case status.Healthy == nil:
	case *status.Healthy:
		health = "healthy"
	default:
		health = "unhealthy: " + status.Cause
	}
	if status.Canary {
		return "canary, " + health
	}
	return health
}
