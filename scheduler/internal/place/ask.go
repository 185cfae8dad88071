package place

import (
	"slices"
	"strings"

	"github.com/berth-scheduler/berth/internal/auth/consent"
	"github.com/berth-scheduler/berth/internal/feature"
	"github.com/berth-scheduler/berth/internal/resource/ipam"
	"github.com/berth-scheduler/berth/internal/resource/ledger"
	structs "github.com/berth-scheduler/berth/nomad-structs"
)

// Ask is what each replica of a group needs from a node.
type Ask struct {
	level  int // the cluster's
	filter *filter
	// homeFilter is for a replica that stays on its node, which may ask less of the client.
	homeFilter  *filter
	resources   *structs.AllocatedResources
	amounts     ledger.Amounts
	cpu, memory int64
	ports       []portAsk   // static ones first
	wishes      []ipam.Wish // of its CNI and ENI networks
	eni         bool
	namespace   string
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
	ask := &Ask{level: c.level, namespace: job.Namespace, resources: &structs.AllocatedResources{DiskMB: int64(group.EphemeralDisk.SizeMB)}}
	needs := requirements{pool: job.NodePool, datacenters: job.Datacenters, constraints: slices.Concat(job.Constraints, group.Constraints)}
	for _, network := range group.Networks {
		ask.addPorts(network, "")
		if network.Mode == structs.NetworkModeHost {
			continue
		}
		needs.modes = append(needs.modes, network.Mode)
		ask.eni = ask.eni || network.Mode == structs.NetworkModeENI
		if network.Mode == structs.NetworkModeENI || strings.HasPrefix(network.Mode, structs.NetworkModeCNIPrefix) {
			wish := ipam.WishOf(network)
			ask.wishes = append(ask.wishes, wish)
			needs.securityGroups = append(needs.securityGroups, wish.SecurityGroups...)
		}
		if network.Mode != structs.NetworkModeNone {
			ask.resources.Addressed = append(ask.resources.Addressed, network.Mode)
		}
	}
	sharesRoom := c.level >= feature.SharedRoom && group.HasStages()
	for _, task := range group.Tasks {
		share := structs.AllocatedTask{Name: task.Name, CPU: int64(task.Resources.CPU), MemoryMB: int64(task.Resources.MemoryMB)}
		if sharesRoom {
			share.Stage = task.Stage()
		}
		ask.resources.Tasks = append(ask.resources.Tasks, share)
		for _, network := range task.Resources.Networks {
			ask.addPorts(network, task.Name)
		}
		needs.constraints = append(needs.constraints, task.Constraints...)
		needs.drivers = appendNew(needs.drivers, task.Driver)
		needs.tasks = append(needs.tasks, taskForecast{task.Name, consent.Foresee(job, group, task)})
	}
	needs.consents = append(consent.NetworkNeeds(group), consent.TemplateNeeds(group)...)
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
	ask.amounts = ledger.AmountsOf(ask.resources)
	ask.cpu, ask.memory = ask.amounts.Of(cpuRow), ask.amounts.Of(memoryRow)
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

// fit chooses a replica's ports on a node, appending them to ports, or says what
// the node lacks for its claim. The replica may use what inherited covers.
func (a *Ask) fit(entry *entry, account *ledger.Account, claim, inherited ledger.Claim, seed uint64, ports []structs.AllocatedPort) ([]structs.AllocatedPort, cause) {
	if lacking := entry.limits.networkShortage(a.resources.Addressed, account, inherited.Amounts); lacking.reason != "" {
		return ports, lacking
	}
	if inherited.Amounts != nil {
		claim = claim.Beyond(inherited)
	}
	if row, short := account.Short(entry.node, claim); short {
		return ports, a.shortageOf(row)
	}
	return a.choosePorts(entry, account, inherited.Units, seed, ports)
}

func (a *Ask) shortageOf(row ledger.Row) cause {
	reasons := [...]structs.Reason{
		ledger.Addresses: structs.ReasonPoolExhausted, ledger.CPU: structs.ReasonCPUExhausted,
		ledger.Memory: structs.ReasonMemoryExhausted, ledger.Disk: structs.ReasonDiskExhausted, ledger.Allocs: structs.ReasonAllocsExhausted,
		ledger.ENIs: structs.ReasonENIExhausted, ledger.Slots: structs.ReasonAttachSlotsExhausted, ledger.PluginSlots: structs.ReasonAttachSlotsExhausted,
	}
	return cause{reason: reasons[row.Kind], subject: row.Network, number: a.amounts.Of(row)}
}
