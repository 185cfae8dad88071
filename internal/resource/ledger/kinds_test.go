package ledger

import (
	"fmt"
	"testing"

	"github.com/shoenig/test/must"

	"github.com/berth-scheduler/berth/internal/feature"
	structs "github.com/berth-scheduler/berth/nomad-structs"
)

func nodeWithCores(total int, reservable ...uint16) *structs.Node {
	return &structs.Node{ID: "a", NodeResources: structs.NodeResources{
		Cpu:    structs.NodeCPU{CpuShares: int64(total) * 1000, TotalCpuCores: total, ReservableCpuCores: reservable},
		Memory: structs.NodeMemory{MemoryMB: 4000}, Disk: structs.NodeDisk{DiskMB: 4000},
	}}
}

func taskWithCores(cores int, lifecycle *structs.TaskLifecycle) *structs.Task {
	return &structs.Task{Lifecycle: lifecycle, Resources: &structs.Resources{Cores: cores, MemoryMB: 10}}
}

func requestFor(tasks ...*structs.Task) *Request {
	return new(RequestOf(&structs.TaskGroup{EphemeralDisk: &structs.EphemeralDisk{}, Tasks: tasks}, true))
}

func TestNodeOffersTheRowsWhoseSizeItKnows(t *testing.T) {
	node := nodeWithCores(2, 0, 1)
	node.ReservedResources.Disk.DiskMB = 5000
	node.ENI = &structs.NodeENI{Limit: 3} // but it is not managed
	node.NodeResources.Networks = []structs.NodeNetwork{
		{Mode: "host"}, {Mode: "bridge", AddressCapacity: new(int64(9)), MaxAllocations: 5},
		{Mode: "cni/broken", AddressCapacity: new(int64(9)), Problem: "no plugin"},
	}
	var rows []string
	for row, size := range Offered(node) {
		rows = append(rows, fmt.Sprint(row, ": ", size))
	}
	must.Eq(t, []string{"cpu: 2000", "memory: 4000", "disk: 0", "addresses of network bridge: 5", "cores: 2"}, rows)
}

type quota map[Kind]int64

func (q quota) Limit(row Row) int64 {
	if limit, set := q[row.Kind]; set {
		return limit
	}
	return Unlimited
}

func TestAccountIsCheckedAgainstAnyLimits(t *testing.T) {
	var account Account
	charge, limits := Charge{Amounts: requestFor(taskWithCores(2, nil)).Amounts}, quota{Cores: 3}
	_, short := account.Short(limits, charge)
	must.False(t, short)
	account.Add(charge)
	row, short := account.Short(limits, charge)
	must.True(t, short)
	must.Eq(t, Row{Kind: Cores}, row)
}

func TestTasksShareCoresOnlyIfTheyNeverRunTogether(t *testing.T) {
	request := requestFor(
		taskWithCores(1, nil), taskWithCores(1, nil), taskWithCores(0, nil),
		taskWithCores(2, &structs.TaskLifecycle{Hook: "prestart"}),
		taskWithCores(1, &structs.TaskLifecycle{Hook: "prestart", Sidecar: true}),
	)
	must.Eq(t, 3, request.Amounts.Of(Row{Kind: Cores}))
	granted, _ := request.Grant(nodeWithCores(4, 0, 1, 2, 3), &Account{}, nil)
	var cores []string
	for _, task := range granted.Tasks {
		cores = append(cores, task.Cores.String())
	}
	must.Eq(t, []string{"1", "2", "", "1-2", "0"}, cores)
	must.Eq(t, 3, AmountsOf(granted).Of(Row{Kind: Cores}))
	must.Eq(t, 3000, AmountsOf(granted).Of(Row{Kind: CPU}))
	must.Nil(t, request.Resources.Tasks[0].Cores)

	granted, row := request.Grant(nodeWithCores(4, 0, 1), &Account{}, nil)
	must.Nil(t, granted)
	must.Eq(t, Row{Kind: Cores}, row)
}

func TestCoreCannotBeBookedTwice(t *testing.T) {
	var account Account
	node := nodeWithCores(4, 0, 1, 2, 3)
	granted, _ := requestFor(taskWithCores(1, nil)).Grant(node, &account, nil)
	charge := ChargeOf(&structs.Allocation{Resources: granted})
	must.NoError(t, account.Book(node, charge))
	must.ErrorContains(t, account.Book(node, charge), "number 0 of the cores is taken")
}

func TestLastCoreLeavesNoCPUWhereTheAgentHasOnlyPartOfTheMachine(t *testing.T) {
	granted, _ := requestFor(taskWithCores(2, nil)).Grant(nodeWithCores(8, 4, 5), &Account{}, nil)
	must.Eq(t, 8000, granted.Tasks[0].CPU)
}

func TestAskingForCoresNeedsEveryServerUpgraded(t *testing.T) {
	must.Eq(t, feature.Need{Level: 2, Field: "Resources.Cores"}, feature.Needs(taskWithCores(1, nil)))
}
