package structs

// Preemption says which types of job may evict allocations of lower priority.
type Preemption struct{ System, SysBatch, Batch, Service bool }

// Allows reports whether a type of job may.
func (p Preemption) Allows(jobType string) bool {
	switch jobType {
	case JobTypeSystem:
		return p.System
	case JobTypeSysBatch:
		return p.SysBatch
	case JobTypeBatch:
		return p.Batch
	}
	return p.Service
}
