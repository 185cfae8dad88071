package structs

import (
	"cmp"
	"math"
)

// Resources is what a task asks of its node.
type Resources struct {
	CPU         int                `hcl:"cpu"` // MHz
	Cores       int                `hcl:"cores" usable:"2"`
	MemoryMB    int                `hcl:"memory,nonzero"`
	MemoryMaxMB int                `hcl:"memory_max"`
	DiskMB      int                `hcl:"disk"`
	SecretsMB   int                `hcl:"secrets"`
	IOPS        int                `hcl:"iops"`
	Networks    []*NetworkResource `hcl:"network,block"` // the older place for a group's network
	Devices     []*RequestedDevice `hcl:"device,block"`
	NUMA        *NUMAResource      `hcl:"numa,block"`
}

// RequestedDevice asks for devices such as GPUs.
type RequestedDevice struct {
	Name        string        `hcl:"name,label"`
	Count       *int          `hcl:"count"`
	Constraints []*Constraint `hcl:"constraint,block"`
	Affinities  []*Affinity   `hcl:"affinity,block"`
}

// NUMAResource asks that a task's cores and devices share a NUMA node.
type NUMAResource struct {
	Affinity string   `hcl:"affinity"`
	Devices  []string `hcl:"devices"`
}

func (r *Resources) canonicalize() {
	if r.Cores == 0 {
		r.CPU = cmp.Or(r.CPU, 100)
	}
	r.MemoryMB = cmp.Or(r.MemoryMB, 300)
	if r.NUMA != nil {
		r.NUMA.Affinity = cmp.Or(r.NUMA.Affinity, "none")
	}
	canonicalizeEach(&r.Networks, (*NetworkResource).canonicalize)
	canonicalizeEach(&r.Devices, func(d *RequestedDevice) {
		fill(&d.Count, new(1))
		canonicalizeEach(&d.Constraints, (*Constraint).canonicalize)
		canonicalizeEach(&d.Affinities, (*Affinity).canonicalize)
	})
}

// maxAmount keeps sums of resources far from overflow.
const maxAmount = math.MaxInt32

func (r *Resources) validate(v *validator) {
	between(v, &r.CPU, "cpu (MHz)", 0, maxAmount)
	between(v, &r.Cores, "cores", 0, maxAmount)
	between(v, &r.MemoryMB, "memory (MB)", 10, maxAmount)
	between(v, &r.SecretsMB, "secrets (MB)", 0, max(r.MemoryMB, 0))
	if r.CPU > 0 && r.Cores > 0 {
		v.reportf(&r.Cores, "a task asks for either cpu or cores: remove one")
	}
	if r.MemoryMaxMB != 0 && r.MemoryMaxMB != -1 && r.MemoryMaxMB < r.MemoryMB {
		v.reportf(&r.MemoryMaxMB, "memory_max (%d) cannot be less than memory (%d)", r.MemoryMaxMB, r.MemoryMB)
	}
	if r.DiskMB != 0 {
		v.reportf(&r.DiskMB, "a task cannot ask for disk: set size in the group's ephemeral_disk block")
	}
	if r.NUMA != nil {
		v.oneOf(&r.NUMA.Affinity, "affinity", "none", "prefer", "require")
	}
	for _, device := range r.Devices {
		atLeast(v, device.Count, "count", 0)
		validatePlacement(v, device.Constraints, device.Affinities, nil)
	}
}
