package jobcheck

import (
	"github.com/berth-scheduler/berth/internal/spec/driver/execspec"
	structs "github.com/berth-scheduler/berth/nomad-structs"
)

// program reviews a task of the exec or the raw_exec driver.
func (r *review) program(task *structs.Task) {
	for _, fault := range execspec.Check(task.Driver, task.Config) {
		r.refuseKey(&task.Config, fault.Key, fault.Message)
	}
}
