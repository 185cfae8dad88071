package services

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/netip"
	"reflect"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/hashicorp/go-hclog"

	"github.com/berth-scheduler/berth/client/internal/alloc/runner"
	"github.com/berth-scheduler/berth/client/internal/health/allochealth"
	"github.com/berth-scheduler/berth/client/internal/health/check"
	"github.com/berth-scheduler/berth/internal/api"
	structs "github.com/berth-scheduler/berth/nomad-structs"
)

const (
	// replanDelay spaces out the attempts at a service whose address cannot be found.
	replanDelay   = 2 * time.Second
	driverTimeout = 5 * time.Second
)

// addresser is a driver whose tasks may have an address outside the allocation's networks.
type addresser interface {
	// Address returns the zero Addr for a run that has none.
	Address(ctx context.Context, runID string) (netip.Addr, error)
}

// tracker follows one allocation until it is released.
type tracker struct {
	keeper  *Keeper
	log     hclog.Logger
	updates chan runner.Status // holds the latest
	results chan probed
	shown   atomic.Pointer[map[string]api.CheckStatus]
	// readdressed holds one signal that the node's address has changed.
	readdressed chan struct{}
	// inquiries receives where to send what has been withdrawn, as of the latest status.
	inquiries chan chan<- withdrawal

	// The rest belongs to the goroutine in run.
	status   runner.Status
	services []*service
	// adopted is set until the first plan, if the tasks were running before the tracker was.
	adopted         bool
	driverAddresses map[string]netip.Addr // by run
	workers         sync.WaitGroup
	reported        *structs.ServiceReport
	withdrawn       withdrawal
	evaluator       allochealth.Evaluator
	health          *structs.AllocHealth
}

type probed struct {
	monitor *monitor
	result  check.Result
}

func newTracker(k *Keeper, first runner.Status) *tracker {
	t := &tracker{
		keeper: k, log: k.config.Log.With("alloc_id", first.Alloc.ID), updates: make(chan runner.Status, 1), results: make(chan probed),
		adopted: len(first.Runs) > 0, driverAddresses: map[string]netip.Addr{},
		status: first, readdressed: make(chan struct{}, 1), inquiries: make(chan chan<- withdrawal),
	}
	t.shown.Store(&map[string]api.CheckStatus{})
	return t
}

func (t *tracker) run(ctx context.Context) {
	defer t.workers.Wait()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	var review, replan <-chan time.Time
	for {
		var inquirer chan<- withdrawal
		select {
		case <-ctx.Done():
			return
		case inquirer = <-t.inquiries:
			select {
			case t.status = <-t.updates:
				replan = t.plan(ctx)
			default:
			}
		case t.status = <-t.updates:
			replan = t.plan(ctx)
		case <-t.readdressed:
			replan = t.plan(ctx)
		case <-replan:
			replan = t.plan(ctx)
		case p := <-t.results:
			t.record(ctx, p.monitor, p.result)
		case <-review:
		}
		// The services come first, so that a report of health never overtakes them.
		t.show()
		t.report()
		review = t.review()
		if inquirer != nil {
			inquirer <- t.withdrawn
		}
		if t.status.Report.Vacated {
			return
		}
	}
}

// plan brings the services up to date with the status. It returns when to try again, if it must.
func (t *tracker) plan(ctx context.Context) (again <-chan time.Time) {
	interpolators := map[string]func(string) string{}
	p := planner{
		status: t.status, nodeAddress: defaultAddress(t.keeper.config.Node()), clusterCIDRs: t.keeper.clusterNetwork(),
		driverAddress: func(task string) (netip.Addr, error) { return t.driverAddress(ctx, task) },
		interpolator: func(task string) func(string) string {
			if interpolators[task] == nil {
				interpolators[task] = t.status.Interpolator(task)
			}
			return interpolators[task]
		},
	}
	before := t.services
	t.services = nil
	for _, o := range p.offers() {
		old := &service{offer: &offer{}}
		if i := slices.IndexFunc(before, func(s *service) bool { return s.registration.ID == o.registration.ID }); i >= 0 {
			old = before[i]
		}
		if o.problem != nil {
			o.problem = errors.New(t.status.Redact(o.problem.Error()))
			again = time.After(replanDelay)
			if old.problem == nil {
				t.log.Warn("cannot register a service", "service", o.registration.ServiceName, "error", o.problem)
			}
		}
		t.services = append(t.services, t.succeed(ctx, old, o))
	}
	for _, old := range before {
		for _, m := range old.monitors {
			m.stop()
		}
	}
	t.adopted = false
	return again
}

func (t *tracker) driverAddress(ctx context.Context, task string) (netip.Addr, error) {
	run := t.status.Runs[task]
	source, ok := run.Driver.(addresser)
	if address, known := t.driverAddresses[run.ID]; known || !ok {
		return address, nil
	}
	ctx, cancel := context.WithTimeout(ctx, driverTimeout)
	defer cancel()
	address, err := source.Address(ctx, run.ID)
	if err != nil {
		return address, fmt.Errorf("ask the driver for the task's address: %w", err)
	}
	if len(t.driverAddresses) >= len(t.status.Group.Tasks) {
		clear(t.driverAddresses) // some are of runs that have ended
	}
	t.driverAddresses[run.ID] = address
	return address, nil
}

// report says nothing while an agent that has just started does not know the
// health of a service: the servers' is more likely to be right than a guess.
func (t *tracker) report() {
	report := structs.ServiceReport{AllocID: t.status.Alloc.ID}
	for _, s := range t.services {
		if !s.listed || s.problem != nil {
			continue
		}
		s.status = s.currentStatus()
		if s.status == "" {
			return
		}
		report.Services = append(report.Services, s.current())
	}
	if t.reported == nil && !mayBeRegistered(t.status) || reflect.DeepEqual(t.reported, &report) {
		return
	}
	if t.reported != nil {
		t.withdrawn.follow(t.status.Alloc.Namespace, t.reported.Services, report.Services)
	}
	t.reported = &report
	t.keeper.Reports.post(report.AllocID, report)
}

// review returns when the allocation is next to be evaluated, even if nothing changes.
func (t *tracker) review() <-chan time.Time {
	evidence := allochealth.Evidence{Status: t.status, ServiceFault: t.status.NetworkProblem}
	for _, s := range t.services {
		if s.problem != nil {
			evidence.ServiceFault = fmt.Sprintf("service %q cannot be registered: %v", s.registration.ServiceName, s.problem)
		}
		for _, m := range s.monitors {
			evidence.CheckFault = cmp.Or(evidence.CheckFault, m.fault(s.registration.ServiceName))
		}
	}
	given, next := t.evaluator.Review(time.Now(), evidence)
	switch given {
	case t.health:
	case nil:
		t.keeper.Health.retire(t.status.Alloc.ID)
	default:
		t.log.Debug("decided the allocation's health", "healthy", given.Healthy, "cause", given.Cause)
		t.keeper.Health.post(given.AllocID, *given)
	}
	t.health = given
	if next.IsZero() {
		return nil
	}
	return time.After(time.Until(next))
}
