package network

import (
	"strings"

	"github.com/berth-scheduler/berth/command/internal/cli"
	"github.com/berth-scheduler/berth/internal/api"
)

func WarnOfConflicts(s *cli.Session, conflicts []api.AddressConflict) {
	for _, conflict := range conflicts {
		s.Linef("")
		s.Paintf(cli.Yellow,
			"Address conflict: %s on network %s is also in use on node %s. `berth alloc stop` gives a replica another address.",
			conflict.Address, conflict.Network, strings.Join(conflict.OtherNodes, ", "))
	}
}
