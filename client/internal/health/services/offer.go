package services

import (
	"cmp"
	"fmt"
	"net/netip"
	"slices"
	"strconv"
	"strings"
	"unicode"

	"github.com/berth-scheduler/berth/client/internal/alloc/runner"
	"github.com/berth-scheduler/berth/client/internal/health/check"
	"github.com/berth-scheduler/berth/client/internal/network/balancer"
	"github.com/berth-scheduler/berth/client/internal/network/reach"
	structs "github.com/berth-scheduler/berth/nomad-structs"
)

// offer is a service block as it stands at one moment.
type offer struct {
	// registration lacks its Status and Weight, which follow from the checks.
	registration structs.ServiceRegistration
	weights      structs.ServiceWeights
	checks       []*check.Spec
	// task is the one that the block is in or names, if any.
	task string
	// problem says why it cannot be registered.
	problem error
	// cutOff is set while a network of the allocation is broken.
	cutOff bool
	presence
}

// presence is what the tasks behind a service are doing.
type presence struct {
	listed  bool   // it belongs in the registry, healthy or not
	checked bool   // something runs that might answer its checks
	served  bool   // a task that it is for runs
	runID   string // the run behind it, if that can only be one task's
}

// planner turns an allocation's service blocks into offers.
type planner struct {
	status        runner.Status
	nodeAddress   netip.Addr
	clusterCIDRs  []netip.Prefix
	interpolator  func(task string) func(string) string
	driverAddress func(task string) (netip.Addr, error)
}

func (p planner) offers() (offers []*offer) {
	if !p.status.Ready || p.status.Stopping {
		return nil
	}
	taken := map[string]int{}
	for task, service := range p.status.Group.AllServices() {
		o := p.offer(task, service)
		// Blocks may differ only in their tags.
		taken[o.registration.ID]++
		if taken[o.registration.ID] > 1 {
			o.registration.ID += "#" + strconv.Itoa(taken[o.registration.ID])
		}
		offers = append(offers, o)
	}
	return offers
}

func (p planner) offer(task *structs.Task, service *structs.Service) *offer {
	alloc, scope, owner := p.status.Alloc, "", "group-"+p.status.Group.Name
	if task != nil {
		scope = task.Name
		owner = task.Name
	}
	expand := p.interpolator(scope)
	name, label := expand(service.NameIn(alloc.Job.Name, p.status.Group.Name, scope)), expand(service.PortLabel)
	o := &offer{task: cmp.Or(scope, service.TaskName), weights: structs.ServiceWeights{Passing: 1, Warning: 1}}
	o.presence = p.presence(o.task, task != nil)
	o.cutOff = p.status.NetworkProblem != ""
	if w := service.Weights; w != nil {
		o.weights = structs.ServiceWeights{Passing: cmp.Or(w.Passing, 1), Warning: cmp.Or(w.Warning, 1)}
	}
	tags, meta := service.Tags, service.Meta
	if alloc.Rollout != nil && alloc.Rollout.Canary {
		if len(service.CanaryTags) > 0 {
			tags = service.CanaryTags
		}
		if len(service.CanaryMeta) > 0 {
			meta = service.CanaryMeta
		}
	}
	o.registration = structs.ServiceRegistration{
		ID: structs.ServiceIDPrefix(alloc.ID) + owner + "-" + name + "-" + label, ServiceName: name,
		Tags: expandAll(tags, expand), Meta: expandMap(meta, expand, expand),
	}
	if name == "" || strings.Contains(name, "${") || strings.ContainsFunc(name, unicode.IsControl) {
		o.problem = fmt.Errorf("its name comes out as %q: set the variables in %q", name, service.Name)
	} else if o.listed {
		o.problem = p.locate(o, service, expand)
	}
	return o
}

// presence lists a task's service while the task runs, and the group's from
// before its tasks start, so that replicas can find each other in order to start.
func (p planner) presence(task string, inTask bool) presence {
	behind := []string{task}
	if task == "" {
		behind = mainTasks(p.status.Group)
	}
	var serving, leaving bool
	for _, name := range behind {
		run, running := p.status.Runs[name]
		serving = serving || running && !run.Stopping
		leaving = leaving || run.Stopping
	}
	// Any of the main tasks may be the one that answers, so the group's delay is of use only if callers leave.
	if leaving && p.status.Group.ShutdownDelay > 0 {
		serving = false
	}
	result := presence{listed: serving || !inTask && !leaving, served: serving}
	result.checked = serving || result.listed && task == "" && len(p.status.Runs) > 0
	if len(behind) == 1 {
		result.runID = p.status.Runs[behind[0]].ID
	}
	return result
}

func mainTasks(group *structs.TaskGroup) (names []string) {
	for _, task := range group.Tasks {
		if task.Lifecycle == nil {
			names = append(names, task.Name)
		}
	}
	return names
}

// locate fills in the offer's address and its checks.
func (p planner) locate(o *offer, service *structs.Service, expand func(string) string) error {
	where := locator{status: p.status, task: o.task, nodeAddress: p.nodeAddress, clusterCIDRs: p.clusterCIDRs, driverAddress: p.driverAddress}
	address := expand(service.Address)
	at, err := where.locate(service.AddressMode, address, expand(service.PortLabel))
	if err != nil {
		return err
	}
	o.registration.Address, o.registration.Port = at.host, at.port
	if address == "" {
		o.registration.Route = where.route(service, expand(service.PortLabel))
	}
	for _, block := range service.Checks {
		spec := &check.Spec{ServiceCheck: expandCheck(*block, expand)}
		spec.Name = cmp.Or(spec.Name, defaultCheckName(o.registration.ServiceName))
		spec.TaskName = cmp.Or(spec.TaskName, o.task)
		o.checks = append(o.checks, spec)
		if strings.EqualFold(spec.Type, "script") {
			run := p.status.Runs[spec.TaskName]
			spec.Driver, spec.RunID = run.Driver, run.ID
			continue
		}
		mode, target, label := spec.AddressMode, "", cmp.Or(spec.PortLabel, expand(service.PortLabel))
		if mode == "" {
			mode = where.checkMode(service.AddressMode, label)
			target = address
		}
		at, err = where.locate(mode, target, label)
		if err != nil {
			return fmt.Errorf("check %q: %w", spec.Name, err)
		}
		spec.Host = at.host
		spec.Port = at.port
		spec.Foreign = target != ""
		spec.Network = reach.Of(p.status.Group, p.status.NetworkNamespace, p.status.Dir.ResolvConf())
		spec.Published = where.published()
		spec.Inside = at.inside
		if !spec.Foreign {
			spec.Loopback = p.connectServer(where, service, label)
		}
	}
	return nil
}

// connectServer returns where the group's connect blocks say that the server behind a port listens, or the zero value.
func (p planner) connectServer(where locator, service *structs.Service, label string) netip.AddrPort {
	if p.status.NetworkNamespace == "" || !p.status.Group.UsesConnect() {
		return netip.AddrPort{}
	}
	connect, _ := balancer.ConnectOf(p.status.Alloc, p.interpolator("")) // With an error, the network would not be up.
	port, _ := where.port(label)                                         // locate has reported the error
	return connect.Server(ownPort(service, port))
}

func defaultCheckName(service string) string { return fmt.Sprintf("service: %q check", service) }

func expandCheck(c structs.ServiceCheck, expand func(string) string) structs.ServiceCheck {
	fields := []*string{&c.Name, &c.Command, &c.Path, &c.Protocol, &c.Method, &c.Body, &c.PortLabel, &c.TLSServerName, &c.GRPCService}
	for _, field := range fields {
		*field = expand(*field)
	}
	c.Args = expandAll(c.Args, expand)
	c.Header = expandMap(c.Header, expand, func(values []string) []string { return expandAll(values, expand) })
	return c
}

func expandAll(texts []string, expand func(string) string) []string {
	texts = slices.Clone(texts)
	for i, text := range texts {
		texts[i] = expand(text)
	}
	return texts
}

func expandMap[V any](given map[string]V, expandKey func(string) string, expandValue func(V) V) map[string]V {
	expanded := make(map[string]V, len(given))
	for key, value := range given {
		expanded[expandKey(key)] = expandValue(value)
	}
	return expanded
}
