package probe

import (
	"testing"
	"testing/fstest"

	"github.com/shoenig/test/must"

	structs "github.com/berth-scheduler/berth/nomad-structs"
)

func files(contents map[string]string) fstest.MapFS {
	root := fstest.MapFS{}
	for path, content := range contents {
		root[path] = &fstest.MapFile{Data: []byte(content)}
	}
	return root
}

func TestCPUDoesNotFollowTheLoad(t *testing.T) {
	probe := CPU{Root: files(map[string]string{
		"proc/cpuinfo": "processor\t: 0\nmodel name\t: Fast\ncpu MHz\t\t: 2596.134\n\nprocessor\t: 2\ncpu MHz\t\t: 800.0\n",
		"sys/devices/system/cpu/cpu2/cpufreq/cpuinfo_max_freq": "3000000\n",
		"sys/devices/system/node/node0/cpulist":                "0,2\n",
	})}
	cpu, attributes, err := probe.Probe()
	must.NoError(t, err)
	must.Eq(t, structs.NodeCPU{CpuShares: 5596, TotalCpuCores: 2}, cpu)
	must.Eq(t, "Fast", attributes["cpu.modelname"])
	must.Eq(t, "0,2", attributes["numa.node0.cores"])

	probe.Root.(fstest.MapFS)["proc/cpuinfo"].Data = []byte("processor: 0\ncpu MHz: 400\nprocessor: 2\n")
	again, _, err := probe.Probe()
	must.NoError(t, err)
	must.Eq(t, cpu, again)
}

func TestCPUOfUnknownSpeed(t *testing.T) {
	cpu, _, err := (&CPU{Root: files(map[string]string{"proc/cpuinfo": "processor\t: 0\nBogoMIPS\t: 50.00\n"})}).Probe()
	must.NoError(t, err)
	must.Eq(t, structs.NodeCPU{CpuShares: assumedMHz, TotalCpuCores: 1}, cpu)
}

func TestHostAndMemory(t *testing.T) {
	root := files(map[string]string{
		"usr/lib/os-release":               "ID_LIKE=debian\nID=ubuntu\nVERSION_ID=\"24.04\"\n",
		"sys/fs/cgroup/cgroup.controllers": "",
		"proc/meminfo":                     "MemTotal:        2048 kB\nMemFree: 1 kB\n",
	})
	attributes, err := Host(root)
	must.NoError(t, err)
	must.Eq(t, "ubuntu 24.04 2", attributes["os.name"]+" "+attributes["os.version"]+" "+attributes["os.cgroups.version"])
	bytes, err := Memory(root)
	must.NoError(t, err)
	must.Eq(t, 2<<20, bytes)
}

func TestVolumeIsTheNearestMount(t *testing.T) {
	const mounts = "/dev/a / ext4\n/dev/b /var/my\\040data xfs\n/dev/c /var/my xfs\n"
	must.Eq(t, "/dev/b", volume(mounts, "/var/my data/alloc"))
	must.Eq(t, "/dev/a", volume(mounts, "/var/mine"))
}
