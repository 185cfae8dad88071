package cli

import (
	"github.com/berth-scheduler/berth/internal/api"
)

func (s *Session) AllocTable(allocs []*api.AllocationStub) Table {
	t := Table{{"ID", "Node ID", "Task Group", "Version", "Desired", "Status", "Created", "Modified"}}
	for _, a := range allocs {
		t.Add(s.ID(a.ID), s.ID(a.NodeID), a.TaskGroup, a.JobVersion, a.DesiredStatus, a.ClientStatus, s.When(a.CreateTime), s.When(a.ModifyTime))
	}
	return t
}

func HealthOf(verdict *api.AllocDeploymentStatus) string {
	health := "unset"
	switch {
	case verdict.Healthy == nil:
	case *verdict.Healthy:
		health = "healthy"
	default:
		health = "unhealthy: " + verdict.Cause
	}
	if verdict.Canary {
		return "canary, " + health
	}
	return health
}
