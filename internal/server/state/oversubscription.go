package state

import (
	"fmt"
	"strconv"

	"github.com/berth-scheduler/berth/internal/base/errkind"
	structs "github.com/berth-scheduler/berth/nomad-structs"
)

// Oversubscription reports whether a task may use more memory than it reserves, and whether anyone has chosen that.
func (s *Snapshot) Oversubscription() (allowed, chosen bool) {
	choice := s.marks.Oversubscription
	return choice == nil || *choice, choice != nil
}

func (m *Marks) checkOversubscription(job *structs.Job) error {
	if m.Oversubscription == nil || *m.Oversubscription {
		return nil
	}
	for _, group := range job.TaskGroups {
		for _, task := range group.Tasks {
			if key := beyondReservation(task); key != "" {
				return errkind.New(errkind.Invalid,
					"%s lets task %q of group %q use more memory than it reserves, and the cluster has that off: "+
						"remove it and raise memory, or run `berth operator scheduler set-config -memory-oversubscription=true`",
					key, task.Name, group.Name)
			}
		}
	}
	return nil
}

// beyondReservation names the key that lifts a task's limit, if one does. A reference may have any value.
func beyondReservation(task *structs.Task) string {
	const dockerKey = "memory_hard_limit"
	reserved := task.Resources.MemoryMB
	if most := task.Resources.MemoryMaxMB; most < 0 || most > reserved {
		return "memory_max"
	}
	if value := task.Config[dockerKey]; value != nil {
		if most, err := strconv.ParseFloat(fmt.Sprint(value), 64); err != nil || most > float64(reserved) {
			return dockerKey
		}
	}
	return ""
}
