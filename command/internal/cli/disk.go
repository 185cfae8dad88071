package cli

import (
	"fmt"

	"github.com/berth-scheduler/berth/internal/api"
	structs "github.com/berth-scheduler/berth/nomad-structs"
)

// DescribeDisk says what has become of the data that an allocation takes over.
func (s *Session) DescribeDisk(disk *structs.DiskTransfer) string {
	from := s.ID(disk.FromAlloc)
	switch disk.Stage {
	case structs.DiskCopying:
		return fmt.Sprintf("copying from %s: %s", from, disk.Progress())
	case structs.DiskTaken:
		return "taken over from " + from
	case structs.DiskAbsent:
		return fmt.Sprintf("started without the data of %s: %s", from, disk.Reason)
	}
	return fmt.Sprintf("not taken over, and still with %s: %s", from, disk.Reason)
}

// MissingDataTable lists the latest allocations of replicas that wait for their predecessor's data, or are without it.
func (s *Session) MissingDataTable(allocs []*api.AllocationStub) Table {
	t := Table{{"ID", "Name", "Data"}}
	for _, a := range allocs {
		if a.Disk != nil && a.Disk.Stage != structs.DiskTaken && a.NextAllocation == "" && a.DesiredStatus == structs.AllocDesiredRun {
			t.Add(s.ID(a.ID), a.Name, s.DescribeDisk(a.Disk))
		}
	}
	return t
}
