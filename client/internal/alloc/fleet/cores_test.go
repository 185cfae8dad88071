package fleet

import (
	"testing"

	"github.com/shoenig/test/must"

	"github.com/berth-scheduler/berth/client/internal/alloc/runner"
	"github.com/berth-scheduler/berth/client/internal/driver"
	"github.com/berth-scheduler/berth/client/internal/driver/docker"
	"github.com/berth-scheduler/berth/client/internal/driver/exec"
	"github.com/berth-scheduler/berth/client/internal/driver/rawexec"
	structs "github.com/berth-scheduler/berth/nomad-structs"
)

var _ = []driver.Confined{&docker.Driver{}, &exec.Driver{}, &rawexec.Driver{}}

// holderOf has a task "own" with the cores, and a task "other" without any.
func holderOf(cores ...uint16) runner.Status {
	resources := &structs.AllocatedResources{Tasks: []structs.AllocatedTask{{Name: "own", Cores: cores}, {Name: "other"}}}
	return runner.Status{
		Alloc: &structs.Allocation{Resources: resources},
		Group: &structs.TaskGroup{Tasks: []*structs.Task{{Name: "own"}, {Name: "other"}}},
	}
}

func TestTasksWithoutCoresShareWhatIsLeft(t *testing.T) {
	node := &structs.Node{}
	node.NodeResources.Cpu = structs.NodeCPU{TotalCpuCores: 4, ReservableCpuCores: structs.CoreSet{0, 1, 2, 3}}
	plain, one, two := holderOf(), holderOf(2), holderOf(1, 3)
	must.False(t, divideCores(node, []runner.Status{plain}).restricts)

	node.ReservedResources.Cpu.ReservedCpuCores = structs.CoreSet{0}
	division := divideCores(node, []runner.Status{plain, one})
	must.True(t, division.restricts)
	must.Eq(t, "2", division.coresOf(one, "own").String())
	must.Eq(t, "1,3", division.coresOf(one, "other").String())
	must.Eq(t, "1,3", division.coresOf(plain, "other").String())

	full := divideCores(node, []runner.Status{plain, one, two})
	must.Eq(t, "2", full.coresOf(one, "other").String())
	must.Eq(t, "1-3", full.coresOf(plain, "other").String())
}
