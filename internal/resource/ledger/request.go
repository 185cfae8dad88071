package ledger

import (
	"cmp"
	"slices"

	structs "github.com/berth-scheduler/berth/nomad-structs"
)

// Request is what each replica of a group asks of any node, apart from ports and attachments.
type Request struct {
	// Resources is shared by the replicas, unless they are granted items.
	Resources *structs.AllocatedResources
	// Amounts counts the wanted items too, but not what else they cost on a node.
	Amounts Amounts

	tasks     []*structs.Task // parallel to Resources.Tasks
	itemKinds []Kind
}

// RequestOf reads a group. With byStage, tasks that never run together share their room.
func RequestOf(group *structs.TaskGroup, byStage bool) Request {
	resources := &structs.AllocatedResources{DiskMB: int64(group.EphemeralDisk.SizeMB)}
	for _, network := range group.Networks {
		if network.Mode != structs.NetworkModeHost && network.Mode != structs.NetworkModeNone {
			resources.Addressed = append(resources.Addressed, network.Mode)
		}
		reserveBandwidth(resources, network.Bandwidth.Rates())
	}
	byStage = byStage && group.HasStages()
	for _, task := range group.Tasks {
		share := structs.AllocatedTask{Name: task.Name, CPU: int64(task.Resources.CPU), MemoryMB: int64(task.Resources.MemoryMB)}
		if byStage {
			share.Stage = task.Stage()
		}
		resources.Tasks = append(resources.Tasks, share)
	}
	request := Request{Resources: resources, Amounts: AmountsOf(resources), tasks: group.Tasks}
	for kind := range kindCount {
		if Kinds[kind].items != nil {
			request.addItems(kind)
		}
	}
	return request
}

func (r *Request) addItems(kind Kind) {
	var byStage [structs.StagePoststop + 1]int64
	for i, task := range r.tasks {
		byStage[r.Resources.Tasks[i].Stage] += Kinds[kind].items.wanted(task)
	}
	if peak := byStage[structs.StageWhole] + slices.Max(byStage[structs.StagePrestart:]); peak > 0 {
		r.itemKinds = append(r.itemKinds, kind)
		r.Amounts = r.Amounts.plus(Row{Kind: kind}, peak)
		slices.SortStableFunc(r.Amounts, func(a, b Amount) int { return cmp.Compare(a.Row.Kind, b.Row.Kind) })
	}
}

// Charge is ChargeAfter for one of the replicas. It spares most of them from adding their amounts up again.
func (r *Request) Charge(alloc, predecessor *structs.Allocation) Charge {
	if predecessor != nil || r.WantsItems() {
		return ChargeAfter(alloc, predecessor)
	}
	return Charge{Amounts: r.Amounts, Items: ItemsOf(alloc)}.WithAttachments(alloc)
}

// WantsItems reports whether each replica needs a Grant.
func (r *Request) WantsItems() bool { return len(r.itemKinds) > 0 }

// Grant returns one replica's own resources, with its items on a node. It prefers those that it inherits from
// its predecessor. If too few are free, it returns nil and their row.
func (r *Request) Grant(node *structs.Node, account *Account, inherited []Item) (*structs.AllocatedResources, Row) {
	granted := *r.Resources
	granted.Tasks = slices.Clone(granted.Tasks)
	for _, kind := range r.itemKinds {
		var own, unused []Item
		for _, item := range Kinds[kind].items.offered(node) {
			if slices.Contains(inherited, item) {
				own = append(own, item)
			} else if !account.Holds(item) {
				unused = append(unused, item)
			}
		}
		if !r.divide(Kinds[kind].items, node, append(own, unused...), granted.Tasks) {
			return nil, Row{Kind: kind}
		}
	}
	return &granted, Row{}
}

// divide serves the tasks that always run first. Each other stage then draws on all that they left.
func (r *Request) divide(spec *itemSpec, node *structs.Node, free []Item, shares []structs.AllocatedTask) bool {
	for stage := range structs.StagePoststop + 1 {
		left := slices.Clone(free)
		for i, task := range r.tasks {
			if shares[i].Stage != stage || spec.wanted(task) == 0 {
				continue
			}
			if !spec.grant(node, task, left, &shares[i]) {
				return false
			}
			taken := spec.held(&shares[i])
			left = slices.DeleteFunc(left, func(item Item) bool { return slices.Contains(taken, item) })
		}
		if stage == structs.StageWhole {
			free = left
		}
	}
	return true
}
