package services

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/hex"
	"reflect"
	"slices"
	"strconv"
	"time"

	"github.com/berth-scheduler/berth/client/internal/health/check"
	"github.com/berth-scheduler/berth/internal/api"
	structs "github.com/berth-scheduler/berth/nomad-structs"
)

// service is an offer with the state of its checks.
type service struct {
	*offer
	monitors []*monitor
	// status is the last that was worked out. It is empty until there is one.
	status string
}

// succeed returns the service for an offer. It takes from old the checks that can go on unchanged.
func (t *tracker) succeed(ctx context.Context, old *service, o *offer) *service {
	next := &service{offer: o}
	if o.problem != nil {
		return next
	}
	continues := o.checked && old.checked && old.runID == o.runID && old.problem == nil
	if continues {
		next.status = old.status
	}
	for _, spec := range o.checks {
		i := slices.IndexFunc(old.monitors, func(m *monitor) bool { return continues && sameCheck(m.spec, spec) })
		if i >= 0 {
			next.monitors, old.monitors = append(next.monitors, old.monitors[i]), slices.Delete(old.monitors, i, i+1)
			continue
		}
		m := &monitor{spec: spec, since: time.Now(), stop: func() {}}
		if o.checked {
			m.State = check.NewState(spec, continues || t.adopted)
			t.start(ctx, m)
		}
		next.monitors = append(next.monitors, m)
	}
	return next
}

// sameCheck leaves out the driver, which follows from the run.
func sameCheck(a, b *check.Spec) bool {
	x, y := *a, *b
	x.Driver = nil
	y.Driver = nil
	return reflect.DeepEqual(x, y)
}

// currentStatus keeps the last status until a resumed check has its first result.
func (s *service) currentStatus() string {
	if s.cutOff || !s.checked || !s.served && len(s.monitors) == 0 {
		return structs.ServiceCritical
	}
	status, awaited := structs.ServicePassing, false
	for _, m := range s.monitors {
		switch {
		case m.Resumed:
			awaited = true
		case !m.Meets(true):
			return structs.ServiceCritical
		case !m.Meets(false):
			status = structs.ServiceWarning
		}
	}
	if awaited {
		return s.status
	}
	return status
}

func (s *service) current() structs.ServiceRegistration {
	r := s.registration
	r.Status = s.status
	switch s.status {
	case structs.ServicePassing:
		r.Weight = s.weights.Passing
	case structs.ServiceWarning:
		r.Weight = s.weights.Warning
	}
	return r
}

var shownStatuses = map[string]string{
	"": api.CheckPending, structs.ServicePassing: api.CheckSuccess,
	structs.ServiceWarning: api.CheckWarning, structs.ServiceCritical: api.CheckFailure,
}

// show publishes the checks. A service that cannot be registered is shown as one that fails.
func (t *tracker) show() {
	all := map[string]api.CheckStatus{}
	for _, s := range t.services {
		add := func(position int, c api.CheckStatus) {
			sum := sha256.Sum256([]byte(s.registration.ID + "\x00" + strconv.Itoa(position)))
			c.ID = hex.EncodeToString(sum[:16])
			c.Group = t.status.Alloc.Name()
			c.Task = s.task
			c.Service = s.registration.ServiceName
			all[c.ID] = c
		}
		if s.problem != nil {
			add(-1, api.CheckStatus{
				Check: "registration", Mode: api.CheckHealthiness, Status: api.CheckFailure, Output: s.problem.Error(), Timestamp: time.Now().Unix(),
			})
		}
		for i, m := range s.monitors {
			mode := api.CheckHealthiness
			if m.spec.OnUpdate == onUpdateIgnore {
				mode = api.CheckReadiness
			}
			add(i, api.CheckStatus{
				Check: m.spec.Name, Mode: mode, Status: shownStatuses[m.Status], StatusCode: m.Last.Code,
				Output: cmp.Or(m.Last.Output, notRun), Timestamp: cmp.Or(m.Last.At, m.since).Unix(),
			})
		}
	}
	t.shown.Store(&all)
}
