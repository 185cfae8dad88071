package check

import (
	"cmp"

	structs "github.com/berth-scheduler/berth/nomad-structs"
)

// State is what a check's results amount to.
type State struct {
	// Status is empty until the results, or initial_status, have decided it.
	Status string
	Last   Result
	// Resumed is set until the first result of a check whose service was running
	// before it. That result decides alone, as there may have been many like it.
	Resumed bool

	successes, failures int // in a row
}

// NewState returns the state of a check that has not run yet.
func NewState(spec *Spec, resumed bool) State {
	return State{Status: spec.InitialStatus, Resumed: resumed}
}

// Add takes the next result into account.
func (s *State) Add(spec *Spec, result Result) {
	s.Last = result
	switch {
	case s.Resumed:
		s.Status, s.Resumed = result.Status, false
	case result.Status != structs.ServiceCritical:
		s.successes, s.failures = s.successes+1, 0
		if s.successes >= spec.SuccessBeforePassing {
			s.Status = result.Status
		}
	case !result.Early:
		s.successes, s.failures = 0, s.failures+1
		if s.failures >= spec.FailuresBeforeCritical {
			s.Status = structs.ServiceCritical
		} else if s.Status == structs.ServicePassing && s.failures >= cmp.Or(spec.FailuresBeforeWarning, spec.FailuresBeforeCritical) {
			s.Status = structs.ServiceWarning
		}
	}
}

// Meets reports whether the check passes or, if that will do, only warns.
func (s *State) Meets(ignoreWarnings bool) bool {
	return s.Status == structs.ServicePassing || s.Status == structs.ServiceWarning && ignoreWarnings
}
