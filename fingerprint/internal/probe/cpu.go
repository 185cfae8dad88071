package probe

import (
	"cmp"
	"io/fs"
	"path"
	"runtime"
	"strconv"
	"strings"

	structs "github.com/berth-scheduler/berth/nomad-structs"
)

// assumedMHz rates a core whose speed the kernel does not tell, as on many ARM guests.
const assumedMHz = 1000

// CPU measures the processors.
type CPU struct {
	Root fs.FS
	// currentMHz is read once, since /proc/cpuinfo follows the load.
	currentMHz int64
}

// Probe rates each online core at its base speed, or else its highest or its current one.
func (c *CPU) Probe() (structs.NodeCPU, Attributes, error) {
	raw, err := fs.ReadFile(c.Root, "proc/cpuinfo")
	if err != nil {
		return structs.NodeCPU{}, nil, err
	}
	info := string(raw)
	if c.currentMHz == 0 {
		mhz, _ := strconv.ParseFloat(field(info, "cpu MHz", ":"), 64) // Not every architecture has the line.
		c.currentMHz = cmp.Or(int64(mhz), assumedMHz)
	}
	var cpu structs.NodeCPU
	for line := range strings.Lines(info) {
		if core := field(line, "processor", ":"); core != "" {
			cpu.TotalCpuCores++
			cpu.CpuShares += cmp.Or(c.ratedMHz(core, "base_frequency"), c.ratedMHz(core, "cpuinfo_max_freq"), c.currentMHz)
		}
	}
	if cpu.TotalCpuCores == 0 {
		cpu = structs.NodeCPU{TotalCpuCores: runtime.NumCPU(), CpuShares: int64(runtime.NumCPU()) * c.currentMHz}
	}
	attributes := Attributes{
		"cpu.arch":      runtime.GOARCH,
		"cpu.numcores":  strconv.Itoa(cpu.TotalCpuCores),
		"cpu.frequency": strconv.FormatInt(cpu.CpuShares/int64(cpu.TotalCpuCores), 10),
	}
	setIfKnown(attributes, "cpu.modelname", field(info, "model name", ":"))
	c.describeNUMA(attributes)
	return cpu, attributes, nil
}

func (c *CPU) ratedMHz(core, file string) int64 {
	kilohertz, _ := strconv.ParseInt(content(c.Root, "sys/devices/system/cpu/cpu"+core+"/cpufreq/"+file), 10, 64)
	return kilohertz / 1000
}

func (c *CPU) describeNUMA(attributes Attributes) {
	nodes, _ := fs.Glob(c.Root, "sys/devices/system/node/node[0-9]*") // The pattern is valid.
	if len(nodes) > 0 {
		attributes["numa.node.count"] = strconv.Itoa(len(nodes))
	}
	for _, node := range nodes {
		setIfKnown(attributes, "numa."+path.Base(node)+".cores", content(c.Root, node+"/cpulist"))
	}
}
