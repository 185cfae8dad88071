package place

import (
	"slices"
	"strings"

	"github.com/berth-scheduler/berth/internal/auth/consent"
	"github.com/berth-scheduler/berth/internal/feature"
	structs "github.com/berth-scheduler/berth/nomad-structs"
	"github.com/berth-scheduler/berth/scheduler/internal/match"

	"github.com/ryanuber/go-glob"
)

// maxFilters bounds the cache. Each filter remembers a byte for each class.
const maxFilters = 1024

// requirements are the demands of a group that do not depend on what a node holds.
type requirements struct {
	pool           string
	datacenters    []string
	constraints    []*structs.Constraint
	client         feature.Need
	drivers        []string
	modes          []string
	hostNetworks   []string
	tasks          []taskForecast
	consents       []consent.Need
	securityGroups []string
	// readVolumes and writeVolumes name host volumes.
	readVolumes, writeVolumes []string
}

func (r *requirements) signature() string {
	var key signature
	for _, list := range [][]string{{r.pool, r.client.Field}, r.datacenters, r.drivers, r.modes, r.hostNetworks, r.readVolumes, r.writeVolumes, r.securityGroups} {
		key.add(list...)
		key.end()
	}
	for _, constraint := range r.constraints {
		key.add(constraint.LTarget, constraint.Operand, constraint.RTarget)
	}
	key.end()
	for _, task := range r.tasks {
		key.add(task.Key())
	}
	for _, need := range r.consents {
		key.add(need.What)
	}
	return string(key)
}

// check is one demand.
type check struct {
	cause  cause
	passes func(*entry) bool
	// explain, if set, gives the cause on a node that fails.
	explain func(*structs.Node) cause
	unique  bool // it may differ within a class
	// chosen is set for the job's own choice of nodes, as opposed to a node's
	// readiness. Only a change in the former moves a running allocation.
	chosen bool
}

// filter checks nodes against requirements.
type filter struct {
	checks    []check
	hasUnique bool
	epoch     int
	verdicts  []verdict // by class, of the checks that are not unique
}

type verdict uint8

const (
	unknown verdict = iota
	passed
	failed
)

func (c *Cluster) filterFor(r *requirements) *filter {
	key := r.signature()
	if known := c.filters[key]; known != nil {
		return known
	}
	if len(c.filters) >= maxFilters {
		clear(c.filters)
	}
	made := &filter{checks: slices.Concat(choiceChecks(r), readinessChecks(r))}
	made.hasUnique = slices.ContainsFunc(made.checks, func(c check) bool { return c.unique })
	c.filters[key] = made
	return made
}

func choiceChecks(r *requirements) []check {
	pool, datacenters := r.pool, r.datacenters
	checks := []check{{
		cause: cause{reason: structs.ReasonNodePoolMismatch, subject: pool}, chosen: true,
		passes: func(e *entry) bool { return pool == structs.NodePoolAll || pool == e.node.NodePool },
	}, {
		cause: cause{reason: structs.ReasonDatacenterMismatch, subject: strings.Join(datacenters, ", ")}, chosen: true,
		passes: func(e *entry) bool {
			return slices.ContainsFunc(datacenters, func(pattern string) bool { return glob.Glob(pattern, e.node.Datacenter) })
		},
	}}
	for _, constraint := range r.constraints {
		test := match.Compile(constraint.LTarget, constraint.Operand, constraint.RTarget)
		checks = append(checks, check{
			cause: cause{reason: structs.ReasonConstraintNotMet, subject: test.String()}, chosen: true,
			unique: test.Unique(), passes: func(e *entry) bool { return test.Holds(e.node) },
		})
	}
	return checks
}

func readinessChecks(r *requirements) (checks []check) {
	if r.client.Level > 0 {
		checks = append(checks, levelCheck(r.client))
	}
	for _, driver := range r.drivers {
		checks = append(checks, consentCheck("the group", consent.DriverNeeds(driver)), check{
			cause:  cause{reason: structs.ReasonDriverNotReady, subject: driver},
			passes: func(e *entry) bool { return driverReady(e.node, driver) },
		})
	}
	for _, task := range r.tasks {
		checks = append(checks, task.check())
	}
	checks = append(checks, consentCheck("the group", r.consents))
	if len(r.securityGroups) > 0 {
		checks = append(checks, securityGroupCheck(r.securityGroups))
	}
	for i, mode := range r.modes {
		if mode == structs.NetworkModeENI {
			checks = append(checks, check{cause: cause{reason: structs.ReasonNodeNotManaged}, passes: func(e *entry) bool { return whyUnmanaged(e.node) == "" }})
		}
		checks = append(checks, check{
			cause:  cause{reason: structs.ReasonNetworkNotFound, subject: mode},
			passes: func(e *entry) bool { return mode == structs.NetworkModeNone || e.node.Network(mode) != nil },
		}, check{
			cause:  cause{reason: structs.ReasonCIDRNotAvailable, subject: mode},
			passes: func(e *entry) bool { return mode != structs.NetworkModeBridge || !e.node.CIDRNotAvailable },
		}, check{
			cause:  cause{reason: structs.ReasonNetworkNotReady, subject: mode},
			passes: func(e *entry) bool { return networkProblem(e.node, mode) == "" },
		}, masterCheck(mode, i))
	}
	for _, name := range r.hostNetworks {
		checks = append(checks, check{
			cause: cause{reason: structs.ReasonHostNetworkNotFound, subject: name}, unique: match.Unique(name),
			passes: func(e *entry) bool { return e.hostNetwork(name) != nil },
		}, carrierCheck(name))
	}
	for i, name := range slices.Concat(r.readVolumes, r.writeVolumes) {
		writes := i >= len(r.readVolumes)
		checks = append(checks, check{cause: noHostVolume(name, writes), passes: func(e *entry) bool { return hasHostVolume(e.node, name, writes) }})
	}
	return checks
}

// masterCheck passes where the master of a group's network, if it is one of the allocation's own interfaces, is an earlier one's.
func masterCheck(mode string, earlier int) check {
	return check{
		cause: cause{reason: structs.ReasonNetworkNotReady, subject: mode},
		passes: func(e *entry) bool {
			network := e.node.Network(mode)
			found := network == nil || network.StacksOn == ""
			for i := 0; i < earlier && !found; i++ {
				found = network.StacksOn == structs.AllocInterface(i)
			}
			return found
		},
		explain: func(node *structs.Node) cause {
			return cause{reason: structs.ReasonNetworkNotReady, subject: mode, detail: "with linkInContainer its master is the allocation's own " +
				node.Network(mode).StacksOn + ", which no earlier network block of the group makes: add one, or remove the key from the file"}
		},
	}
}

// carrierCheck passes where other machines can reach a host network.
func carrierCheck(name string) check {
	unplugged := cause{reason: structs.ReasonNetworkNotReady, subject: name, detail: "the interface of this host network has no carrier: check its cable or its peer"}
	return check{
		cause: unplugged, explain: func(*structs.Node) cause { return unplugged }, unique: match.Unique(name),
		passes: func(e *entry) bool {
			network := e.hostNetwork(name)
			return network == nil || network.carrier
		},
	}
}

func networkProblem(node *structs.Node, mode string) string {
	switch network := node.Network(mode); {
	case network == nil:
		return ""
	case network.Problem == "" && mode == structs.NetworkModeBridge && len(node.CIDRs) > 0 && !slices.Equal(network.Subnets, node.CIDRs):
		return "the node has yet to move its bridge to its block of the cluster network"
	case network.Problem == "" && mode == structs.NetworkModeENI && node.CloudCapacity != nil && node.ENI != nil && node.ENI.Way != structs.ENIDevice:
		return node.CloudCapacity.Problem
	default:
		return network.Problem
	}
}

func driverReady(node *structs.Node, name string) bool {
	driver := node.Drivers[name]
	return driver.Detected && driver.Healthy
}

// prepare must precede admits, once the cluster has changed.
func (f *filter) prepare(c *Cluster) {
	if f.epoch != c.epoch {
		f.epoch, f.verdicts = c.epoch, nil
	}
	f.verdicts = append(f.verdicts, make([]verdict, len(c.classes)-len(f.verdicts))...)
}

func (f *filter) admits(c *Cluster, slot int) bool {
	remembered := &f.verdicts[c.room[slot].class]
	if *remembered == unknown {
		*remembered = failed
		if f.passes(&c.nodes[slot], false) {
			*remembered = passed
		}
	}
	return *remembered == passed && (!f.hasUnique || f.passes(&c.nodes[slot], true))
}

func (f *filter) passes(entry *entry, unique bool) bool {
	for i := range f.checks {
		if check := &f.checks[i]; check.unique == unique && !check.passes(entry) {
			return false
		}
	}
	return true
}

// failure returns the first check that a node fails, or nil.
func (f *filter) failure(c *Cluster, slot int) *check {
	f.prepare(c)
	if f.admits(c, slot) {
		return nil
	}
	return &f.checks[slices.IndexFunc(f.checks, func(check check) bool { return !check.passes(&c.nodes[slot]) })]
}
