package state

import structs "github.com/berth-scheduler/berth/nomad-structs"

var serviceFeature = feature{}

// withdrawServices is called when an allocation is stopped, ends or falls silent.
func (t *tx) withdrawServices(*structs.Allocation) {}
