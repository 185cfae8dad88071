package simnode

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"net/netip"
	"os"
	"strconv"
	"strings"

	"github.com/berth-scheduler/berth/internal/api"
	"github.com/berth-scheduler/berth/internal/base/textfile"
	"github.com/berth-scheduler/berth/internal/base/uuid"
	"github.com/berth-scheduler/berth/internal/base/version"
	"github.com/berth-scheduler/berth/internal/feature"
	"github.com/berth-scheduler/berth/internal/spec/driver/drivers"
	structs "github.com/berth-scheduler/berth/nomad-structs"
)

// MaxCount is the most nodes that Generate makes: each has its own address in
// 198.18.0.0/15, the range set aside for benchmarks.
const MaxCount = 100_000

const (
	minDynamicPort = 20000
	maxDynamicPort = 32000
)

// Generate returns count like nodes. The nth is the same on every call.
func Generate(count int) []*structs.Node {
	nodes := make([]*structs.Node, count)
	address := netip.MustParseAddr("198.18.0.0")
	for i := range nodes {
		address = address.Next()
		nodes[i] = generate(i, address)
	}
	return nodes
}

func generate(n int, address netip.Addr) *structs.Node {
	const cores = 8
	name := fmt.Sprintf("sim-%05d", n)
	node := &structs.Node{
		ID:           uuid.Derive("simulated node", n),
		Name:         name,
		FeatureLevel: feature.Latest,
		Attributes: map[string]string{
			"kernel.name":               "linux",
			"cpu.arch":                  "amd64",
			"cpu.numcores":              strconv.Itoa(cores),
			"nomad.version":             version.Nomad,
			structs.AttrNetworkPolicy:   "true",
			"unique.hostname":           name,
			"unique.network.ip-address": address.String(),
		},
		Meta:    map[string]string{"simulated": "true"},
		Drivers: map[string]structs.DriverInfo{},
		NodeResources: structs.NodeResources{
			Cpu:    structs.NodeCPU{CpuShares: cores * 2500, TotalCpuCores: cores},
			Memory: structs.NodeMemory{MemoryMB: 32768},
			Disk:   structs.NodeDisk{DiskMB: 200_000},
			Networks: []structs.NodeNetwork{
				{Mode: "host", Device: "eth0", IP: address, CIDR: netip.PrefixFrom(address, 32), MBits: 1000},
				{Mode: "bridge"},
			},
			NodeNetworks: []structs.HostInterface{{
				Mode: "host", Device: "eth0", Speed: 1000,
				Addresses: []structs.HostAddress{{Family: "ipv4", Alias: "default", Address: address}},
			}},
		},
	}
	for _, driver := range drivers.Names() {
		node.Drivers[driver], node.Attributes["driver."+driver] = structs.DriverInfo{Detected: true, Healthy: true}, "1"
	}
	fillDefaults(node)
	return node
}

func fillDefaults(node *structs.Node) {
	if node.Datacenter == "" {
		node.Datacenter = "dc1"
	}
	if node.NodePool == "" {
		node.NodePool = "default"
	}
	if node.ENI != nil {
		node.ENI.Managed = node.ENI.Managed || node.Managed
		if node.Network(structs.NetworkModeENI) == nil {
			node.NodeResources.Networks = append(node.NodeResources.Networks, structs.NodeNetwork{Mode: structs.NetworkModeENI})
		}
		network := node.Network(structs.NetworkModeENI)
		network.TakesAddresses, network.NeedsAddresses = true, true
	}
	if node.NodeResources.MinDynamicPort == 0 {
		node.NodeResources.MinDynamicPort = minDynamicPort
	}
	if node.NodeResources.MaxDynamicPort == 0 {
		node.NodeResources.MaxDynamicPort = maxDynamicPort
	}
}

// ReadFile reads JSON Lines in the shape of GET /v1/node/:id. Fields that the
// API derives or the servers set play no part.
func ReadFile(path string) ([]*structs.Node, error) {
	raw, err := os.ReadFile(path)
	if err != nil {
		return nil, err
	}
	text, err := textfile.Normalize(path, raw)
	if err != nil {
		return nil, err
	}
	var nodes []*structs.Node
	lineOf := map[string]int{}
	number := 0
	for line := range bytes.Lines(text) {
		number++
		line = bytes.TrimSpace(line)
		if len(line) == 0 {
			continue
		}
		node, err := parseNode(line)
		if err != nil {
			return nil, fmt.Errorf("%s:%d: %w", path, number, err)
		}
		if first, seen := lineOf[node.ID]; seen {
			return nil, fmt.Errorf("%s:%d: the ID %s is also on line %d: give each node its own", path, number, node.ID, first)
		}
		lineOf[node.ID] = number
		nodes = append(nodes, node)
	}
	if len(nodes) == 0 {
		return nil, fmt.Errorf("%s: the file has no nodes: write one JSON object on each line", path)
	}
	return nodes, nil
}

func parseNode(line []byte) (*structs.Node, error) {
	if line[0] != '{' {
		return nil, errors.New("the line is not a JSON object: write one node on each line")
	}
	node := new(structs.Node)
	shown := struct {
		*structs.Node
		Drain bool // the API's flag, and not the stored drain

		CSIControllerPlugins, CSINodePlugins map[string]*api.PluginInstance
	}{Node: node}
	if err := json.Unmarshal(line, &shown); err != nil {
		if wrong, ok := errors.AsType[*json.UnmarshalTypeError](err); ok {
			return nil, fmt.Errorf("%s must be of type %s, not %s", strings.TrimPrefix(wrong.Field, "Node."), wrong.Type, wrong.Value)
		}
		if _, ok := errors.AsType[*json.SyntaxError](err); ok {
			return nil, fmt.Errorf("%w: write each node as JSON on a single line", err)
		}
		return nil, err
	}
	node.ID = strings.ToLower(node.ID)
	if plugins := reportedPlugins(shown.CSIControllerPlugins, shown.CSINodePlugins); plugins != nil {
		node.CSIPlugins = plugins
	}
	switch {
	case !uuid.Valid(node.ID):
		return nil, fmt.Errorf("the ID %q is not a UUID such as %s", node.ID, uuid.Derive("example", 0))
	case node.Name == "":
		return nil, errors.New("the node has no Name")
	case node.NodeResources.Cpu.CpuShares <= 0 || node.NodeResources.Memory.MemoryMB <= 0:
		return nil, errors.New("the node could run nothing: set NodeResources.Cpu.CpuShares and NodeResources.Memory.MemoryMB")
	}
	node.Status, node.StatusDescription, node.StatusUpdatedAt = "", "", 0
	node.SchedulingEligibility, node.Events = "", nil
	node.CreateIndex, node.ModifyIndex = 0, 0
	fillDefaults(node)
	return node, nil
}
