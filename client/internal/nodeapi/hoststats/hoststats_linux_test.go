package hoststats

import (
	"testing"

	"github.com/prometheus/procfs"
	"github.com/shoenig/test/must"

	structs "github.com/berth-scheduler/berth/nomad-structs"
)

func TestUsageBetweenTwoSamples(t *testing.T) {
	before := map[int64]procfs.CPUStat{2: {User: 1, Idle: 1}}
	after := map[int64]procfs.CPUStat{2: {User: 2, Nice: 1, System: 1, Idle: 4, Iowait: 1, Steal: 1, Guest: 1}, 3: {Idle: 9}}
	want := CPU{CPU: "cpu2", User: 25, System: 12.5, Idle: 50, TotalPercent: 50, TotalTicks: 500}
	must.Eq(t, []CPU{want}, usageBetween(before, after, 2000))
}

func TestThisHost(t *testing.T) {
	stats, err := (&Collector{AllocDir: t.TempDir(), Node: func() *structs.Node { return new(structs.Node) }}).Collect()
	must.NoError(t, err)
	must.SliceNotEmpty(t, stats.CPU)
	must.Between(t, 1, stats.Memory.Used, stats.Memory.Total)
}
