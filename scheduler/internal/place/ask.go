package place

import (
	"slices"
	"strings"

	"github.com/berth-scheduler/berth/internal/auth/consent"
	"github.com/berth-scheduler/berth/internal/feature"
	"github.com/berth-scheduler/berth/internal/resource/ledger"
	"github.com/berth-scheduler/berth/internal/spec/driver/drivers"
	structs "github.com/berth-scheduler/berth/nomad-structs"
)

// Ask is what each replica of a group needs from a node.
type Ask struct {
	level  int // the cluster's
	filter *filter
	// homeFilter is for a replica that stays on its node, which may ask less of the client.
	homeFilter *filter
	request    ledger.Request
	// granted is what the replica that was last found to fit would hold.
	granted         *structs.AllocatedResources
	cpu, memory     int64
	ports           []portAsk                // static ones first
	addressRequests []structs.AddressRequest // of its CNI and ENI networks
	eni             bool
	namespace       string
	// volumes has what must be checked for each replica: CSI volumes, and host volumes with per_alloc.
	volumes []*structs.VolumeRequest
	// evictsUpTo is the highest priority that it may preempt; 0 for none.
	evictsUpTo int
	// inherits is set if a replica that found no room has a predecessor.
	inherits bool
	// deferred is set if a replica held back from preempting, since room was about to be free.
	deferred bool
	lastENI  *structs.AllocatedENI
}

func (c *Cluster) askOf(job *structs.Job, group *structs.TaskGroup) *Ask {
	ask := &Ask{level: c.level, namespace: job.Namespace, request: ledger.RequestOf(group, c.level >= feature.SharedRoom)}
	ask.granted = ask.request.Resources
	needs := requirements{pool: job.NodePool, datacenters: job.Datacenters, constraints: slices.Concat(job.Constraints, group.Constraints)}
	for _, network := range group.Networks {
		ask.addPorts(network, "")
		if network.Mode == structs.NetworkModeHost {
			continue
		}
		needs.modes = append(needs.modes, network.Mode)
		ask.eni = ask.eni || network.Mode == structs.NetworkModeENI
		if network.Mode == structs.NetworkModeENI || strings.HasPrefix(network.Mode, structs.NetworkModeCNIPrefix) {
			request := network.AddressRequest()
			ask.addressRequests = append(ask.addressRequests, request)
			needs.securityGroups = append(needs.securityGroups, request.SecurityGroups...)
		}
	}
	for _, task := range group.Tasks {
		for _, network := range task.Resources.Networks {
			ask.addPorts(network, task.Name)
		}
		needs.constraints = append(needs.constraints, task.Constraints...)
		needs.drivers = appendNew(needs.drivers, task.Driver)
		needs.tasks = append(needs.tasks, taskForecast{task.Name, drivers.Foresee(job, group, task)})
	}
	needs.consents = append(consent.NetworkNeeds(group), consent.TemplateNeeds(group)...)
	if policy := c.policies.Binding(job, group); policy != nil {
		needs.policy = policy.Name
	}
	ask.addVolumes(group, &needs)
	for _, port := range ask.ports {
		needs.hostNetworks = appendNew(needs.hostNetworks, port.HostNetwork)
	}
	needs.constraints = slices.DeleteFunc(needs.constraints, func(c *structs.Constraint) bool {
		return c.Operand == structs.ConstraintDistinctHosts || c.Operand == structs.ConstraintDistinctProperty
	})
	needs.client = c.arrivalNeed(job, group)
	ask.filter = c.filterFor(&needs)
	ask.homeFilter = ask.filter
	if home := clientNeed(group); home != needs.client {
		needs.client = home
		ask.homeFilter = c.filterFor(&needs)
	}
	ask.cpu = ask.request.Amounts.Of(cpuRow)
	ask.memory = ask.request.Amounts.Of(memoryRow)
	return ask
}

func (a *Ask) addPorts(network *structs.NetworkResource, task string) {
	for _, port := range network.ReservedPorts {
		firstDynamic := slices.IndexFunc(a.ports, func(p portAsk) bool { return p.dynamic })
		if firstDynamic < 0 {
			firstDynamic = len(a.ports)
		}
		a.ports = slices.Insert(a.ports, firstDynamic, portAsk{port, task, false})
	}
	for _, port := range network.DynamicPorts {
		a.ports = append(a.ports, portAsk{port, task, true})
	}
}

func appendNew(list []string, item string) []string {
	if slices.Contains(list, item) {
		return list
	}
	return append(list, item)
}

// shortage says what a node lacks for a replica's charge. The replica may use what inherited covers.
func (a *Ask) shortage(entry *entry, account *ledger.Account, charge, inherited ledger.Charge) cause {
	if lacking := entry.limits.networkShortage(a.request.Resources.Addressed, account, inherited.Amounts); lacking.reason != "" {
		return lacking
	}
	if inherited.Amounts != nil {
		charge = charge.Beyond(inherited)
	}
	if row, short := account.Short(ledger.NodeLimits{Node: entry.node}, charge); short {
		return a.shortageOf(row)
	}
	return cause{}
}

// grant follows a shortage that found none. It says which items, such as cores, a node lacks, or sets a.granted.
func (a *Ask) grant(entry *entry, account *ledger.Account, inherited ledger.Charge) cause {
	if !a.request.WantsItems() {
		return cause{}
	}
	granted, row := a.request.Grant(entry.node, account, inherited.Items)
	if granted == nil {
		return a.shortageOf(row)
	}
	// The items may cost more in other rows, by an amount that depends on the node.
	cost := ledger.Charge{Amounts: ledger.AmountsOf(granted)}
	if row, short := account.Short(ledger.NodeLimits{Node: entry.node}, cost.Beyond(inherited)); short {
		return shortageIn(cost.Amounts, row)
	}
	a.granted = granted
	return cause{}
}

func (a *Ask) shortageOf(row ledger.Row) cause { return shortageIn(a.request.Amounts, row) }

func shortageIn(asked ledger.Amounts, row ledger.Row) cause {
	return cause{reason: ledger.Kinds[row.Kind].Reason, subject: row.Of, number: asked.Of(row)}
}
