package cgroup

import (
	"testing"
	"testing/fstest"
	"time"

	"github.com/shoenig/test/must"

	"github.com/berth-scheduler/berth/client/internal/driver"
)

func treeOf(files map[string]string) Tree {
	tree := fstest.MapFS{}
	for name, text := range files {
		tree[name] = &fstest.MapFile{Data: []byte(text)}
	}
	return Tree{tree}
}

func TestBothVersionsReadAlike(t *testing.T) {
	for version, tree := range map[int]Tree{
		1: treeOf(map[string]string{
			"memory/cgroup.procs": "", "cpu/cgroup.procs": "", "pids/cgroup.procs": "",
			"memory/berth/run/memory.stat":               "rss 1\ntotal_cache 20\ntotal_rss 10\ntotal_swap 5\n",
			"memory/berth/run/memory.usage_in_bytes":     "40\n",
			"memory/berth/run/memory.max_usage_in_bytes": "50\n",
			"memory/berth/run/memory.oom_control":        "oom_kill_disable 0\nunder_oom 0\noom_kill 2\n",
			"cpuacct/berth/run/cpuacct.stat":             "user 300\nsystem 100\n",
			"cpu/berth/run/cpu.stat":                     "nr_periods 9\nnr_throttled 7\nthrottled_time 2000000\n",
		}),
		2: treeOf(map[string]string{
			"cgroup.controllers":            "cpuset cpu io memory pids\n",
			"berth/run/memory.stat":         "anon 10\nfile 20\nkernel 10\n",
			"berth/run/memory.current":      "40\n",
			"berth/run/memory.peak":         "50\n",
			"berth/run/memory.swap.current": "5\n",
			"berth/run/memory.events":       "low 0\nhigh 0\nmax 31\noom 3\noom_kill 2\n",
			"berth/run/cpu.stat":            "usage_usec 4000000\nuser_usec 3000000\nsystem_usec 1000000\nnr_throttled 7\nthrottled_usec 2000\n",
		}),
	} {
		must.NoError(t, tree.Check())
		must.Eq(t, version == 2, tree.Unified())
		must.Eq(t, 2, tree.OOMKills("/berth/run"))
		must.Eq(t, driver.Totals{
			Usage: driver.Usage{User: 3 * time.Second, System: time.Second, RSS: 10, Swap: 5},
			Cache: 20, Memory: 40, MaxMemory: 50, ThrottledPeriods: 7, ThrottledTime: 2 * time.Millisecond,
		}, tree.Totals("/berth/run"))
		must.Eq(t, driver.Totals{}, tree.Totals("/berth/gone"))
	}
}

func TestMissingControllerIsNamed(t *testing.T) {
	must.ErrorContains(t, treeOf(map[string]string{"cgroup.controllers": "cpu pids"}).Check(), "cgroup_enable=memory")
	must.ErrorContains(t, treeOf(map[string]string{"memory/cgroup.procs": ""}).Check(), "no cpu controller")
}

func TestSettingsOfVersion2(t *testing.T) {
	var lines []string
	for _, s := range treeOf(map[string]string{"cgroup.controllers": ""}).settings(OfRun("", "run"), driver.Resources{CPU: 1024, MemoryMB: 1, MemoryMaxMB: 2}) {
		lines = append(lines, s.file[len(Mountpoint):]+" "+s.value)
	}
	must.Eq(t, []string{
		"/cgroup.subtree_control +cpu +memory", "/berth/cgroup.subtree_control +cpu +memory",
		"/berth/run/memory.max 2097152", "/berth/run/memory.swap.max 0", "/berth/run/memory.low 1048576", "/berth/run/cpu.weight 39",
	}, lines)
}
