package httpapi

import (
	"slices"
	"strconv"

	"github.com/berth-scheduler/berth/internal/auth/identity"
	"github.com/berth-scheduler/berth/internal/transport/loadshed"
)

// retryAfter is the seconds that a refused caller is asked to wait.
const retryAfter = "1"

// vitalPatterns are answered even on a connection that is over the limit, so that
// a busy agent is not taken for a dead one, and can be looked at.
var vitalPatterns = []string{"/v1/agent/health", "/v1/status/leader", "/v1/status/peers", "/v1/metrics"}

// streamPatterns are answered for as long as the caller stays, as is a log with ?follow.
var streamPatterns = []string{"/v1/event/stream", "/v1/client/fs/stream/{id}"}

func (r *request) checkConnection() error {
	if slices.Contains(vitalPatterns, r.route.pattern) {
		return nil
	}
	err := loadshed.Surplus(r.Context())
	follows, _ := strconv.ParseBool(r.query.Get("follow")) // the node refuses a bad value
	if err == nil && (r.mayBlock() || follows || slices.Contains(streamPatterns, r.route.pattern)) {
		err = loadshed.CheckRoomToWait(r.Context())
	}
	if err != nil {
		r.w.Header().Set("Connection", "close")
	}
	return err
}

// load is what a request holds of the agent's gates. It has a place at one gate at
// a time, so what is queued or slow in one kind of work takes no room from another.
// A read that is cheap and does not wait needs none.
type load struct {
	gates     *loadshed.Gates
	place     *loadshed.Gate
	bodyBytes int64
	onCore    bool
}

// enterGate moves the request to a gate. It must precede any change, which a 429 rules out.
func (r *request) enterGate(gate *loadshed.Gate) error {
	if r.place == gate {
		return nil
	}
	r.leaveGate()
	if gate == nil {
		return nil
	}
	err := gate.Enter(r.Context(), 1)
	if err == nil {
		r.place = gate
	}
	return err
}

func (l *load) leaveGate() {
	l.leaveCore()
	if l.place != nil {
		l.place.Leave(1)
		l.place = nil
	}
}

// keepBodyBytes gives back all but so many.
func (l *load) keepBodyBytes(kept int64) {
	if l.bodyBytes > kept {
		l.gates.Bodies.Leave(l.bodyBytes - kept)
		l.bodyBytes = kept
	}
}

// firstGate is where a request starts, or nil. To refuse a renewal would cost its caller the lock.
func (r *request) firstGate() *loadshed.Gate {
	renewal := r.route.method == put && r.route.pattern == variablePattern && r.query.Has(lockRenew)
	if r.onlyReads() || renewal {
		return nil
	}
	return r.gates.Writes
}

// enterGateToRead is enterGate for what a template may ask. That is part of running a
// node, and bounded by the allocations, so it is never refused.
func (r *request) enterGateToRead(gate *loadshed.Gate) error {
	pattern := r.route.pattern
	forTemplates := pattern == variablePattern || pattern == variablesPattern || slices.Contains(registryPatterns, pattern)
	if identity.IsToken(r.secret()) && forTemplates {
		return nil
	}
	return r.enterGate(gate)
}

// compute begins a costly read's long computation. That lasts until leaveCore, or the first write of the answer.
func (r *request) compute() error {
	err := r.enterGateToRead(r.gates.CostlyReads)
	if err == nil {
		r.takeCore()
	}
	return err
}

func (l *load) takeCore() {
	if !l.onCore {
		l.gates.TakeCore()
		l.onCore = true
	}
}

func (l *load) leaveCore() {
	if l.onCore {
		l.gates.LeaveCore()
		l.onCore = false
	}
}
