package jobcheck

import (
	"fmt"
	"strings"

	"github.com/berth-scheduler/berth/internal/auth/consent"
	"github.com/berth-scheduler/berth/internal/spec/driver/drivers"
	structs "github.com/berth-scheduler/berth/nomad-structs"
)

// consents names what nodes once gave to any job, so that its author learns of the key before an upgrade stalls it.
func (r *review) consents(group *structs.TaskGroup) {
	mention := func(field any, needs []consent.Need) {
		for _, need := range needs {
			if need.New {
				r.warn(field, fmt.Sprintf("%s needs a node that allows it: %s", need.What, need.Setting.Remedy()))
			}
		}
	}
	mention(group, consent.NetworkNeeds(group))
	for _, network := range group.Networks {
		request := network.AddressRequest()
		needs := consent.SecurityGroupNeeds(request.SecurityGroups, nil)
		for _, name := range request.Subnets {
			if strings.HasPrefix(name, "subnet-") { // any other is a pool's
				needs = append(needs, consent.SubnetNeeds(name, nil)...)
			}
		}
		for i := range needs {
			needs[i].What += ", unless it is the node's own,"
		}
		mention(network, needs)
	}
	for _, task := range group.Tasks {
		mention(&task.Config, drivers.Foresee(r.job, group, task).Needs(nil))
	}
}
