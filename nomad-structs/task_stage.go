package structs

import "slices"

// TaskStage is the part of an allocation's life in which a task runs. Tasks of different stages never run together.
type TaskStage uint8

// The stages. The numbers are stored.
const (
	// StageWhole is for a task that may run beside any other.
	StageWhole TaskStage = iota
	StagePrestart
	StageMain
	StagePoststop
)

// HasStages reports whether some of the group's tasks never run beside its main ones.
func (g *TaskGroup) HasStages() bool {
	return slices.ContainsFunc(g.Tasks, func(t *Task) bool { return t.Stage() == StagePrestart || t.Stage() == StagePoststop })
}

// Stage returns when the task runs.
func (t *Task) Stage() TaskStage {
	switch {
	case t.Lifecycle == nil || t.Lifecycle.Hook == TaskLifecycleHookPoststart:
		return StageMain
	case t.Lifecycle.Hook == TaskLifecycleHookPoststop:
		return StagePoststop
	case t.Lifecycle.Sidecar:
		return StageWhole
	}
	return StagePrestart
}

// Peak returns the most that the tasks use at any one time.
func (r *AllocatedResources) Peak() (cpu, memoryMB int64) {
	var cpus, memories [StagePoststop + 1]int64
	for i := range r.Tasks {
		task := &r.Tasks[i]
		stage := min(task.Stage, StagePoststop) // a damaged row must not panic
		cpus[stage] += task.CPU
		memories[stage] += task.MemoryMB
	}
	return cpus[StageWhole] + slices.Max(cpus[StagePrestart:]), memories[StageWhole] + slices.Max(memories[StagePrestart:])
}
