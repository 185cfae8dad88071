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
	policy         string // the name of a network policy that covers the group
	// readVolumes and writeVolumes name host volumes.
	readVolumes, writeVolumes []string
}

func (r *requirements) signature() string {
	var key signature
	key.add(r.pool, r.client.Field, r.policy)
	for _, list := range [][]string{r.datacenters, r.drivers, r.modes, r.hostNetworks, r.readVolumes, r.writeVolumes, r.securityGroups} {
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
	pin       pin // the zero value if there is none
	epoch     int
	results   []filterResult // by class, of the checks that are not unique
}

type filterResult uint8

const (
	unknown filterResult = iota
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
	made := &filter{checks: slices.Concat(choiceChecks(r), readinessChecks(r)), pin: pinOf(r.constraints)}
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
		notReady := cause{reason: structs.ReasonDriverNotReady, subject: driver}
		checks = append(checks, consentCheck("the group", consent.DriverNeeds(driver)), requires(hasDriver, driver, notReady))
	}
	for _, task := range r.tasks {
		checks = append(checks, task.check())
	}
	checks = append(checks, consentCheck("the group", r.consents))
	if len(r.securityGroups) > 0 {
		checks = append(checks, securityGroupCheck(r.securityGroups))
	}
	for i, mode := range r.modes {
		checks = append(checks, networkChecks(mode, i)...)
	}
	if r.policy != "" {
		checks = append(checks, policyCheck(r.policy))
	}
	for _, name := range r.hostNetworks {
		checks = append(checks, hostNetworkChecks(name)...)
	}
	for _, name := range r.readVolumes {
		checks = append(checks, requires(hasReadableVolume, name, noHostVolume(name, false)))
	}
	for _, name := range r.writeVolumes {
		checks = append(checks, requires(hasWritableVolume, name, noHostVolume(name, true)))
	}
	return checks
}

func requires(kind traitKind, name string, otherwise cause) check {
	return check{cause: otherwise, passes: func(e *entry) bool { return e.has(kind, name) }}
}

func forbids(kind traitKind, name string, otherwise cause) check {
	return check{cause: otherwise, passes: func(e *entry) bool { return !e.has(kind, name) }}
}

// networkChecks are for a group's network that follows some earlier ones.
func networkChecks(mode string, earlier int) (checks []check) {
	if mode == structs.NetworkModeENI {
		checks = append(checks, requires(isManaged, "", cause{reason: structs.ReasonNodeNotManaged}))
	}
	if mode != structs.NetworkModeNone {
		checks = append(checks, requires(hasNetwork, mode, cause{reason: structs.ReasonNetworkNotFound, subject: mode}))
	}
	return append(checks,
		forbids(lacksCIDR, mode, cause{reason: structs.ReasonCIDRNotAvailable, subject: mode}),
		forbids(networkBroken, mode, cause{reason: structs.ReasonNetworkNotReady, subject: mode}),
		masterCheck(mode, earlier))
}

// masterCheck passes where the master of a group's network, if it is one of the allocation's own interfaces, is an earlier one's.
func masterCheck(mode string, earlier int) check {
	return check{
		passes: func(e *entry) bool {
			found := !e.has(networkStacks, mode)
			for i := 0; i < earlier && !found; i++ {
				found = e.has(stacksOn, mode+" "+structs.AllocInterface(i))
			}
			return found
		},
		explain: func(node *structs.Node) cause {
			detail := "with linkInContainer its master is the allocation's own " + node.Network(mode).StacksOn +
				", which no earlier network block of the group makes: add one, or remove the key from the file"
			return cause{reason: structs.ReasonNetworkNotReady, subject: mode, detail: detail}
		},
	}
}

// hostNetworkChecks pass where other machines can reach a host network, whose name may refer to the node's meta.
func hostNetworkChecks(name string) []check {
	has := func(e *entry, kind traitKind) bool {
		resolved, found := match.Value(e.node, name)
		return found && e.has(kind, resolved)
	}
	const unplugged = "the interface of this host network has no carrier: check its cable or its peer"
	return []check{{
		cause: cause{reason: structs.ReasonHostNetworkNotFound, subject: name}, unique: match.Unique(name),
		passes: func(e *entry) bool { return has(e, hasHostNetwork) },
	}, {
		explain: func(*structs.Node) cause {
			return cause{reason: structs.ReasonNetworkNotReady, subject: name, detail: unplugged}
		},
		passes: func(e *entry) bool { return !has(e, lacksCarrier) }, unique: match.Unique(name),
	}}
}

func networkProblem(node *structs.Node, mode string) string {
	network := node.Network(mode)
	switch {
	case network == nil:
		return ""
	case network.Problem != "":
		return network.Problem
	case mode == structs.NetworkModeBridge && len(node.CIDRs) > 0 && !slices.Equal(network.Subnets, node.CIDRs):
		return "the node has yet to move its bridge to its block of the cluster network"
	case mode == structs.NetworkModeENI && node.CloudCapacity != nil && node.ENI != nil && node.ENI.Way != structs.ENIDevice:
		return node.CloudCapacity.Problem
	}
	return ""
}

// prepare must precede admits, once the cluster has changed.
func (f *filter) prepare(c *Cluster) {
	if f.epoch != c.epoch {
		f.epoch, f.results = c.epoch, nil
	}
	f.results = append(f.results, make([]filterResult, len(c.index.roots)-len(f.results))...)
}

func (f *filter) admits(c *Cluster, slot int) bool {
	return f.admitsClassOf(c, slot) && (!f.hasUnique || f.passes(c.nodes[slot], true))
}

func (f *filter) admitsClassOf(c *Cluster, slot int) bool {
	remembered := &f.results[c.room[slot].class]
	if *remembered == unknown {
		c.effort++
		*remembered = failed
		if f.passes(c.nodes[slot], false) {
			*remembered = passed
		}
	}
	return *remembered == passed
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
	return &f.checks[slices.IndexFunc(f.checks, func(check check) bool { return !check.passes(c.nodes[slot]) })]
}
