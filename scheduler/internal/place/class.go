package place

import (
	"crypto/sha256"
	"maps"
	"slices"
	"strconv"

	"github.com/berth-scheduler/berth/internal/feature"
	"github.com/berth-scheduler/berth/internal/resource/ledger"
	structs "github.com/berth-scheduler/berth/nomad-structs"
	"github.com/berth-scheduler/berth/scheduler/internal/match"
)

// Nodes are of one class if they have the same size and traits, and the same values for constraints apart from the unique
// ones. A check that is not marked as unique reads nothing else, so its result and its cause on one node hold for the class.

// trait is something that a node has or lacks, such as a working driver of some name.
type trait struct {
	kind traitKind
	name string
}

type traitKind uint8

const (
	hasLevel traitKind = iota
	hasDriver
	isManaged
	hasNetwork
	lacksCIDR
	networkBroken
	networkStacks // on an interface of the allocation's own
	stacksOn      // its name is the network's and that interface's
	hasHostNetwork
	lacksCarrier
	hasReadableVolume
	hasWritableVolume
	hasProblem // its name is the node's own account, which a cause quotes
)

// traitsOf lists a node's traits in an order that is the same for like nodes.
func traitsOf(node *structs.Node, hosts map[string]*hostNetwork) (traits []trait) {
	addIf := func(holds bool, kind traitKind, name string) {
		if holds {
			traits = append(traits, trait{kind, name})
		}
	}
	for level := 1; level <= min(node.FeatureLevel, feature.Latest); level++ {
		addIf(true, hasLevel, strconv.Itoa(level))
	}
	for _, name := range slices.Sorted(maps.Keys(node.Drivers)) {
		addIf(node.Drivers[name].Detected && node.Drivers[name].Healthy, hasDriver, name)
		addIf(!node.Drivers[name].Detected || !node.Drivers[name].Healthy, hasProblem, name+": "+node.Drivers[name].HealthDescription)
	}
	addIf(whyUnmanaged(node) == "", isManaged, "")
	addIf(node.ENI != nil, hasProblem, whyUnmanaged(node))
	addIf(node.CIDRNotAvailable, lacksCIDR, structs.NetworkModeBridge)
	for i := range node.NodeResources.Networks {
		network := node.Network(node.NodeResources.Networks[i].Mode) // the first of its mode
		addIf(true, hasNetwork, network.Mode)
		addIf(networkProblem(node, network.Mode) != "", networkBroken, network.Mode)
		if problem := networkProblem(node, network.Mode); problem != "" {
			addIf(true, hasProblem, problem)
		}
		addIf(network.StacksOn != "", networkStacks, network.Mode)
		addIf(network.StacksOn != "", stacksOn, network.Mode+" "+network.StacksOn)
	}
	for _, name := range slices.Sorted(maps.Keys(hosts)) {
		addIf(true, hasHostNetwork, name)
		addIf(!hosts[name].carrier, lacksCarrier, name)
	}
	for _, name := range slices.Sorted(maps.Keys(node.HostVolumes)) {
		addIf(hasHostVolume(node, name, false), hasReadableVolume, name)
		addIf(hasHostVolume(node, name, true), hasWritableVolume, name)
	}
	return traits
}

func (e *entry) has(kind traitKind, name string) bool {
	return slices.Contains(e.traits, trait{kind, name})
}

func classKey(node *structs.Node, traits []trait) [sha256.Size]byte {
	key := make(signature, 0, 2048)
	key.add(strconv.FormatInt(ledger.Limit(node, cpuRow), 10), strconv.FormatInt(ledger.Limit(node, memoryRow), 10))
	for name, value := range match.CommonValues(node) {
		key.add(name, value)
	}
	key.end()
	for _, trait := range traits {
		key.add(strconv.Itoa(int(trait.kind)), trait.name)
	}
	return sha256.Sum256(key)
}

// classify returns the number of a node's class.
func (c *Cluster) classify(entry *entry) int32 {
	class, known := c.classes[entry.class]
	if !known {
		class = int32(len(c.classes))
		c.classes[entry.class] = class
		c.index.roots = append(c.index.roots, noSlot)
	}
	return class
}

// dropDeadClasses renumbers the classes once most of them have no node.
func (c *Cluster) dropDeadClasses() {
	if len(c.classes) <= 2*len(c.nodes)+64 {
		return
	}
	clear(c.classes)
	c.epoch++
	c.index.roots = nil
	for slot := range c.nodes {
		c.room[slot].class = c.classify(c.nodes[slot])
		c.index.vertices[slot].class = noSlot
		c.index.markChanged(slot)
	}
}

// signature is an unambiguous encoding of lists of strings.
type signature []byte

func (s *signature) add(words ...string) {
	for _, word := range words {
		*s = append(append(strconv.AppendInt(*s, int64(len(word)), 10), ':'), word...)
	}
}

func (s *signature) end() { *s = append(*s, ';') }
