package command

import (
	"strings"

	"github.com/berth-scheduler/berth/internal/api"
)

func (s *session) warnOfConflicts(conflicts []api.AddressConflict) {
	for _, conflict := range conflicts {
		s.linef("")
		s.paintf(yellow, "Address conflict: %s on network %s is also in use on node %s. `berth alloc stop` gives a replica another address.",
			conflict.Address, conflict.Network, strings.Join(conflict.OtherNodes, ", "))
	}
}
