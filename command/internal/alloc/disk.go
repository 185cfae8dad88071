package alloc

import (
	"fmt"

	"github.com/berth-scheduler/berth/command/internal/cli"
	structs "github.com/berth-scheduler/berth/nomad-structs"
)

// describeDisk says what has become of the data that an allocation takes over.
func describeDisk(s *cli.Session, disk *structs.DiskTransfer) string {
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
