package planner

import (
	"encoding/json"
	"fmt"
	"net/netip"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/hashicorp/go-hclog"
	"github.com/shoenig/test/must"

	"github.com/berth-scheduler/berth/internal/base/uuid"
	"github.com/berth-scheduler/berth/internal/feature"
	"github.com/berth-scheduler/berth/internal/server/state"
	"github.com/berth-scheduler/berth/internal/server/state/recording"
	structs "github.com/berth-scheduler/berth/nomad-structs"
)

// world is the real state machine, planner and scheduler on a virtual clock.
// The test plays Raft and the nodes.
type world struct {
	t       *testing.T
	store   *state.Store
	feed    *state.Feed
	planner *Planner
	now     time.Time
	term    uint64
	log     [][]byte
	terms   []uint64
	ids     int

	listed       listing
	phases       map[string]structs.Phase // of each allocation, when it was last checked
	wasUnknown   map[string]bool
	canaryOf     map[string]string // the deployment of each allocation that was one
	twins        twins
	claims       state.ClaimList
	slowProvider bool // it attaches, but detaches nothing

	proposed []*state.CommitPlans // planned, not applied
	applied  []*state.Result      // applied, and the planner not told
}

func emptyWorld(t *testing.T) *world {
	w := &world{
		t: t, store: state.New(), now: time.Unix(1_800_000_000, 0),
		phases: map[string]structs.Phase{}, wasUnknown: map[string]bool{}, canaryOf: map[string]string{}, twins: twins{},
	}
	if recording.Wanted() {
		t.Cleanup(func() {
			steps := make([]recording.Step, len(w.log))
			for i, encoded := range w.log {
				steps[i] = recording.Step{Index: w.entry(i).Index, Term: w.terms[i], Entry: encoded}
			}
			recording.Keep(t, steps)
		})
	}
	return w
}

func newWorld(t *testing.T) *world {
	w := emptyWorld(t)
	must.NoError(t, w.apply(&state.SetCluster{Cluster: state.Cluster{ID: "test", FeatureLevel: feature.Latest}}).Err)
	w.elect()
	return w
}

// elect starts a new leader from a snapshot. What the old one had proposed reaches the log late.
func (w *world) elect() {
	w.store = w.copyOf(w.store)
	w.term++
	for _, batch := range w.proposed {
		must.Error(w.t, w.apply(batch).Err)
	}
	w.proposed, w.applied, w.feed = nil, nil, w.store.Follow()
	w.planner = New(w.store.Snapshot(), w.term, [32]byte{byte(w.term), byte(w.term >> 8)}, hclog.NewNullLogger())
	w.keepSummaries(w.term)
}

func (w *world) entry(position int) state.Entry {
	command, err := state.Decode(w.log[position])
	if err != nil {
		w.t.Fatal(err)
	}
	return state.Entry{Index: uint64(position) + 2, Term: w.terms[position], Command: command}
}

func describe(entry state.Entry) string {
	fields, _ := json.Marshal(entry.Command)
	return fmt.Sprintf("entry %d %T %s", entry.Index, entry.Command, fields)
}

// encode fails at a command that the leader would refuse for its feature level.
func (w *world) encode(command state.Command) []byte {
	if level := w.store.Snapshot().Level(); level < feature.Latest {
		switch command.(type) {
		case *state.RegisterNode, *state.ReportAllocs: // the leader drops what nodes say above the level
			feature.Strip(command, level)
		}
		if need := state.Needs(command); need.Level > level {
			w.t.Errorf("%s is proposed at level %d", need.Field, level)
		}
	}
	encoded, err := state.Encode(command)
	if err != nil {
		w.t.Fatal(err)
	}
	return encoded
}

func (w *world) apply(command state.Command) *state.Result {
	w.log, w.terms = append(w.log, w.encode(command)), append(w.terms, w.term)
	return w.store.Apply(w.entry(len(w.log) - 1))[0]
}

func (w *world) stamp() state.Stamp {
	w.ids++
	return state.Stamp{Time: w.now.UnixNano(), Seed: uuid.Derive("stamp", w.ids)}
}

func (w *world) plan() {
	must.NoError(w.t, w.planner.Observe(w.feed.Take()))
	if batch := w.planner.NextBatch(w.now); batch != nil {
		w.checkServing(batch)
		w.proposed = append(w.proposed, batch)
	}
	w.checkView()
	w.checkSummaries()
}

func (w *world) commitOne() {
	if len(w.proposed) > 0 {
		before := w.store.Snapshot()
		result := w.apply(w.proposed[0])
		must.NoError(w.t, result.Err)
		w.checkPlans(before, w.proposed[0], result)
		w.proposed, w.applied = w.proposed[1:], append(w.applied, result)
	}
}

func (w *world) landOne() {
	if len(w.applied) > 0 {
		w.planner.Committed(w.applied[0])
		w.applied = w.applied[1:]
	}
}

// settle schedules until there is nothing left to do.
func (w *world) settle() {
	for range 10_000 {
		w.plan()
		if len(w.proposed)+len(w.applied) == 0 && !w.planner.Busy() {
			return
		}
		w.commitOne()
		w.landOne()
	}
	w.t.Fatal("the planner does not come to rest")
}

// listing saves each check from reading the same tables again. Its slices must not be changed.
type listing struct {
	of     *state.Snapshot
	allocs []*structs.Allocation
	nodes  []*structs.Node
}

func (w *world) list() *listing {
	if snapshot := w.store.Snapshot(); w.listed.of != snapshot {
		w.listed = listing{snapshot, slices.AppendSeq(make([]*structs.Allocation, 0, 16), snapshot.Allocs("")), slices.Collect(snapshot.Nodes(""))}
	}
	return &w.listed
}

func (w *world) allocs() []*structs.Allocation { return w.list().allocs }
func (w *world) nodes() []*structs.Node        { return w.list().nodes }

func (w *world) report(alloc *structs.Allocation, status string, released bool) {
	reports := []structs.AllocReport{{ID: alloc.ID, ClientStatus: status, Vacated: released}}
	err := w.apply(&state.ReportAllocs{Stamp: w.stamp(), NodeID: alloc.NodeID, Reports: reports}).Err
	node := w.store.Snapshot().Node(alloc.NodeID)
	must.Eq(w.t, node == nil || node.Status == structs.NodeStatusDown, err != nil)
}

// obey has an allocation's node do as it is told, and reports whether there was anything to do.
func (w *world) obey(alloc *structs.Allocation) bool {
	switch {
	case w.provide(alloc):
		return true
	case alloc.Vacated, alloc.Withheld(), w.store.Snapshot().Node(alloc.NodeID).Status == structs.NodeStatusDown:
		return false
	case alloc.Ended():
		w.report(alloc, alloc.ClientStatus, true)
	case alloc.DesiredStatus == structs.AllocDesiredStop:
		w.report(alloc, structs.AllocClientComplete, true)
	case alloc.ClientStatus != structs.AllocClientRunning:
		w.report(alloc, structs.AllocClientRunning, false)
	default:
		return w.reportHealth(alloc)
	}
	return true
}

// converge lets the nodes and the planner work until neither has anything to do.
func (w *world) converge() {
	for range 1000 {
		w.settle()
		acted := w.enforceDeadlines()
		for _, alloc := range w.allocs() {
			acted = w.obey(alloc) || acted
		}
		if !acted {
			return
		}
	}
	w.t.Fatal("the cluster does not come to rest")
}

// pass lets time go by, and does what the leader does about reuse delays.
func (w *world) pass(duration time.Duration) {
	w.now = w.now.Add(duration)
	must.NoError(w.t, w.apply(&state.EndCooling{Time: w.now.UnixNano()}).Err)
}

// poolOf builds a pool from its network, its addresses, and zone=NAME, subnet=ID or delay=SECONDS.
func poolOf(t *testing.T, name string, settings ...string) *structs.IPPool {
	pool := &structs.IPPool{Name: name, Network: settings[0], Addresses: strings.Split(settings[1], ","), Prefix: 16}
	for _, setting := range settings[2:] {
		switch key, value, _ := strings.Cut(setting, "="); key {
		case "zone":
			pool.Zone = value
		case "subnet":
			pool.Subnet, pool.VPC = value, "vpc"
		default:
			pool.ReuseDelay = seconds(t, value)
		}
	}
	return pool
}

func nodeID(name string) string { return uuid.Derive(name, 0) }

func number(t *testing.T, text string) int {
	n, err := strconv.Atoi(text)
	if err != nil {
		t.Fatal(err)
	}
	return n
}

func coreSet(t *testing.T, text string) structs.CoreSet {
	cores, err := structs.ParseCoreSet(text)
	must.NoError(t, err)
	return cores
}

func seconds(t *testing.T, text string) time.Duration {
	return time.Duration(number(t, text)) * time.Second
}

// nodeOf builds a node from settings such as memory=512 or net=cni/a:5.
func nodeOf(t *testing.T, name string, settings ...string) *structs.Node {
	node := &structs.Node{
		ID: nodeID(name), Name: name, Datacenter: "dc1", NodePool: structs.DefaultNodePool, Meta: map[string]string{},
		FeatureLevel: feature.Latest, Attributes: map[string]string{"unique.hostname": name},
		Drivers: map[string]structs.DriverInfo{"raw_exec": {Detected: true, Healthy: true}},
	}
	has := &node.NodeResources
	has.Cpu.CpuShares = 1000
	has.Memory.MemoryMB = 1000
	has.Disk.DiskMB = 1 << 30
	has.MinDynamicPort = 20000
	has.MaxDynamicPort = 32000
	has.NodeNetworks = []structs.HostInterface{{Addresses: []structs.HostAddress{{Alias: "default", Address: netip.MustParseAddr("192.0.2.1")}}}}
	for _, setting := range settings {
		key, value, _ := strings.Cut(setting, "=")
		first, second, _ := strings.Cut(value, ":")
		switch key {
		case "max-allocs":
			node.NodeMaxAllocs = number(t, value)
		case "cpu":
			has.Cpu.CpuShares = int64(number(t, value))
		case "cores":
			has.Cpu.ReservableCpuCores = coreSet(t, value)
			has.Cpu.TotalCpuCores = len(has.Cpu.ReservableCpuCores)
		case "link-speed":
			has.Networks = append(has.Networks, structs.NodeNetwork{Mode: "host", MBits: number(t, value)})
			node.Attributes[structs.AttributeShapes] = "true"
		case "kept-cores":
			node.ReservedResources.Cpu.ReservedCpuCores = coreSet(t, value)
			node.ReservedResources.Cpu.CpuShares = has.Cpu.CpuShares / int64(has.Cpu.TotalCpuCores)
		case "memory":
			has.Memory.MemoryMB = int64(number(t, value))
		case "disk":
			has.Disk.DiskMB = int64(number(t, value))
		case "dc":
			node.Datacenter = value
		case "pool":
			node.NodePool = value
		case "outdated":
			node.FeatureLevel = 0
		case "nodriver":
			node.Drivers = nil
		case "ports":
			has.MaxDynamicPort = has.MinDynamicPort + number(t, value) - 1
		case "reserved":
			node.ReservedResources.Networks.ReservedHostPorts = value
		case "host":
			has.NodeNetworks[0].Addresses = append(has.NodeNetworks[0].Addresses, structs.HostAddress{Alias: first, Address: netip.MustParseAddr(second)})
		case "net":
			has.Networks = append(has.Networks, structs.NodeNetwork{Mode: first, AddressCapacity: new(int64(number(t, second)))})
		case "static": // a network whose addresses come from pools
			has.Networks = append(has.Networks, structs.NodeNetwork{Mode: value, TakesAddresses: true, NeedsAddresses: true})
		case "shared", "local": // a network whose file has a range
			has.Networks = append(has.Networks, rangedNetwork(first, second, key == "shared"))
		case "mac": // of the network before it
			has.Networks[len(has.Networks)-1].MAC = value
		case "link": // A static network on a shared link.
			has.Networks = append(has.Networks, structs.NodeNetwork{Mode: value, NeedsAddresses: true, SharedLink: true})
		case "pooled": // The network before it takes a pool's addresses too.
			has.Networks[len(has.Networks)-1].TakesAddresses = true
		case "bridge":
			has.Networks = append(has.Networks, structs.NodeNetwork{Mode: key, Subnets: []netip.Prefix{netip.MustParsePrefix(value)}})
		case "ip":
			has.NodeNetworks[0].Addresses[0].Address = netip.MustParseAddr(value)
		case "in":
			node.Zone = value
		case "broken":
			has.Networks = append(has.Networks, structs.NodeNetwork{Mode: first, Problem: second})
		default:
			if !setAttachments(t, node, key, value) {
				node.Meta[key] = value
			}
		}
	}
	return node
}

// jobOf builds a job from settings such as count=3. They apply to the group
// last named by group=NAME; the first is called g.
func jobOf(t *testing.T, id string, settings ...string) *structs.Job {
	job := &structs.Job{ID: id}
	var group *structs.TaskGroup
	for _, setting := range append([]string{"group=g"}, settings...) {
		key, value, _ := strings.Cut(setting, "=")
		parts := append(strings.Split(value, ","), "", "", "")
		switch key {
		case "group":
			group = &structs.TaskGroup{Name: value, Networks: []*structs.NetworkResource{{}}, Tasks: []*structs.Task{{
				Name: "t", Driver: "raw_exec", Resources: &structs.Resources{CPU: 100, MemoryMB: 100},
			}}}
			job.TaskGroups = append(job.TaskGroups, group)
		case "type":
			job.Type = value
		case "priority":
			job.Priority = number(t, value)
		case "dc":
			job.Datacenters = strings.Split(value, ",")
		case "pool":
			job.NodePool = value
		case "periodic":
			job.Periodic = &structs.PeriodicConfig{Spec: "@daily"}
		case "job-constraint":
			job.Constraints = append(job.Constraints, &structs.Constraint{LTarget: parts[0], Operand: parts[1], RTarget: parts[2]})
		default:
			setGroup(t, group, key, parts)
		}
	}
	job.Canonicalize()
	must.NoError(t, job.Validate())
	return job
}

func setGroup(t *testing.T, group *structs.TaskGroup, key string, parts []string) {
	task, network := group.Tasks[0], group.Networks[len(group.Networks)-1]
	label := fmt.Sprint("p", len(network.ReservedPorts)+len(network.DynamicPorts))
	switch key {
	case "count":
		group.Count = new(number(t, parts[0]))
	case "cpu":
		task.Resources.CPU = number(t, parts[0])
		task.Resources.Cores = 0
	case "cores":
		task.Resources.CPU = 0
		task.Resources.Cores = number(t, parts[0])
	case "memory":
		task.Resources.MemoryMB = number(t, parts[0])
	case "task": // another one: hook, memory, and "sidecar" or not
		group.Tasks = append(group.Tasks, &structs.Task{
			Name: fmt.Sprint("t", len(group.Tasks)), Driver: "raw_exec", Resources: &structs.Resources{CPU: 100, MemoryMB: number(t, parts[1])},
			Lifecycle: &structs.TaskLifecycle{Hook: parts[0], Sidecar: parts[2] == "sidecar"},
		})
	case "movable":
		group.EphemeralDisk = &structs.EphemeralDisk{Migrate: true}
	case "env":
		task.Env = map[string]string{"V": parts[0]}
	case "mode":
		network.Mode = parts[0]
	case "bandwidth": // ingress, egress
		network.Bandwidth = &structs.Bandwidth{Ingress: parts[0], Egress: parts[1]}
	case "also":
		group.Networks = append(group.Networks, &structs.NetworkResource{Mode: parts[0]})
	case "mac", "ip":
		network.CNI = &structs.CNIConfig{Args: map[string]string{strings.ToUpper(key): parts[0]}}
	case "address", "sticky":
		network.CNI = &structs.CNIConfig{Args: map[string]string{"berth." + key: parts[0]}}
	case "static":
		network.ReservedPorts = append(network.ReservedPorts, structs.Port{Label: label, Value: number(t, parts[0]), HostNetwork: parts[1]})
	case "shared":
		network.ReservedPorts = append(network.ReservedPorts, structs.Port{Label: label, Value: number(t, parts[0]), IgnoreCollision: true})
	case "dynamic":
		network.DynamicPorts = append(network.DynamicPorts, structs.Port{Label: label})
	case "constraint":
		group.Constraints = append(group.Constraints, &structs.Constraint{LTarget: parts[0], Operand: parts[1], RTarget: parts[2]})
	case "affinity":
		group.Affinities = append(group.Affinities, &structs.Affinity{LTarget: parts[0], RTarget: parts[1], Weight: number(t, parts[2])})
	case "spread":
		spread := &structs.Spread{Attribute: parts[0]}
		for _, target := range parts[1:] {
			if value, percent, ok := strings.Cut(target, ":"); ok {
				spread.SpreadTarget = append(spread.SpreadTarget, &structs.SpreadTarget{Value: value, Percent: number(t, percent)})
			}
		}
		group.Spreads = append(group.Spreads, spread)
	case "reschedule": // attempts (0 for unlimited), function; the delay is 10s, and at most 40s
		attempts := number(t, parts[0])
		group.ReschedulePolicy = &structs.ReschedulePolicy{
			Attempts: &attempts, Unlimited: new(attempts == 0), Interval: new(time.Hour),
			Delay: new(10 * time.Second), MaxDelay: new(40 * time.Second), DelayFunction: parts[1],
		}
	case "no-reschedule":
		group.ReschedulePolicy = &structs.ReschedulePolicy{Attempts: new(0), Unlimited: new(false)}
	case "service": // with the on_update of its check
		check := &structs.ServiceCheck{Type: "tcp", PortLabel: "80", Interval: time.Second, Timeout: time.Second, OnUpdate: parts[0]}
		group.Services = []*structs.Service{{Name: "web", Provider: "nomad", Checks: []*structs.ServiceCheck{check}}}
	case "disconnect": // lost_after, replace, reconcile
		group.Disconnect = &structs.DisconnectStrategy{LostAfter: seconds(t, parts[0]), Replace: new(parts[1] != "false"), Reconcile: parts[2]}
	case "stop-on-client":
		group.Disconnect = &structs.DisconnectStrategy{StopOnClientAfter: new(seconds(t, parts[0]))}
	default:
		setRollout(t, group, key, parts)
	}
}
