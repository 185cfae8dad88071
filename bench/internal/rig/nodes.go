//go:build linux

package rig

import (
	"bytes"
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"os"
)

// The range of dynamic ports on every node.
const MinPort, MaxPort = 20000, 32000

// What nodes are spread over.
var (
	Datacenters = []string{"dc1", "dc2", "dc3"}
	Zones       = []string{"zone-a", "zone-b", "zone-c"}
	shapes      = []struct {
		class           string
		cores, memoryMB int
	}{{"small", 4, 16384}, {"medium", 8, 32768}, {"highmem", 8, 65536}, {"large", 16, 65536}}
)

// Node has the shape of GET /v1/node/:id, which is also its shape over RPC.
type Node struct {
	ID, Name, Datacenter, NodePool, NodeClass string
	SecretID                                  string `json:"-"`
	Status, SchedulingEligibility             string
	Attributes, Meta                          map[string]string
	Drivers                                   map[string]Object
	CSINodePlugins                            Object `json:",omitempty" codec:",omitempty"`
	NodeResources                             struct {
		Cpu                            struct{ CpuShares, TotalCpuCores int }
		Memory                         struct{ MemoryMB int }
		Disk                           struct{ DiskMB int }
		Networks, NodeNetworks         []Object
		MinDynamicPort, MaxDynamicPort int
	}
}

// Rack returns the rack of a node, by its position.
func Rack(i int) string { return fmt.Sprintf("rack-%02d", i%50) }

// Nodes always returns the same nodes for a seed, and a larger count only adds to them.
func Nodes(count int, seed uint64) []Node {
	rng := rand.New(rand.NewPCG(seed, 2))
	uuid := func() string {
		return fmt.Sprintf("%08x-%04x-%04x-%04x-%012x",
			rng.Uint32(), rng.Uint32()>>16, rng.Uint32()>>16, rng.Uint32()>>16, rng.Uint64()>>16)
	}
	nodes := make([]Node, count)
	for i := range nodes {
		shape := shapes[rng.IntN(len(shapes))]
		name := fmt.Sprintf("node-%05d", i)
		ip := fmt.Sprintf("10.%d.%d.%d", i/250/256, i/250%256, i%250+1)
		kernel := "6.1.0"
		if i%10 == 9 {
			kernel = "4.19.0"
		}
		n := Node{
			ID: uuid(), SecretID: uuid(), Name: name, Datacenter: Datacenters[i%3],
			NodePool: "default", NodeClass: shape.class,
			Status: "ready", SchedulingEligibility: "eligible",
			Attributes: map[string]string{
				"kernel.name":               "linux",
				"kernel.version":            kernel,
				"os.name":                   "debian",
				"cpu.arch":                  "amd64",
				"cpu.numcores":              fmt.Sprint(shape.cores),
				"nomad.version":             "1.11.3",
				"driver.raw_exec":           "1",
				"unique.hostname":           name,
				"unique.network.ip-address": ip,
			},
			Meta:    map[string]string{"zone": Zones[i/3%3], "rack": Rack(i)},
			Drivers: map[string]Object{"raw_exec": {"Detected": true, "Healthy": true}},
		}
		r := &n.NodeResources
		r.Cpu.CpuShares, r.Cpu.TotalCpuCores = shape.cores*2500, shape.cores
		r.Memory.MemoryMB, r.Disk.DiskMB = shape.memoryMB, 200_000
		r.MinDynamicPort, r.MaxDynamicPort = MinPort, MaxPort
		r.Networks = []Object{{"Mode": "host", "Device": "eth0", "CIDR": ip + "/32", "IP": ip, "MBits": 1000}}
		r.NodeNetworks = []Object{{"Mode": "host", "Device": "eth0", "Speed": 1000,
			"Addresses": []Object{{"Family": "ipv4", "Alias": "default", "Address": ip}}}}
		nodes[i] = n
	}
	return nodes
}

// WriteNodes writes the file that `node simulate` reads.
func WriteNodes(path string, nodes []Node) error {
	var buf bytes.Buffer
	enc := json.NewEncoder(&buf)
	for _, n := range nodes {
		if err := enc.Encode(n); err != nil {
			return err
		}
	}
	return os.WriteFile(path, buf.Bytes(), 0o644)
}
