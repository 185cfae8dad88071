package scheduler

import (
	"maps"
	"slices"

	structs "github.com/berth-scheduler/berth/nomad-structs"
	"github.com/berth-scheduler/berth/scheduler/internal/place"
	"github.com/berth-scheduler/berth/scheduler/internal/reconcile"
)

// Plan is what it takes to bring a job's allocations in line with the job.
type Plan struct {
	// Placements has the new replicas, in the form that is committed.
	Placements []structs.GroupPlacements
	// Place has the allocations that Placements stand for, which the view counts until they are stored.
	Place []*structs.Allocation
	Stop  []Stop
	// Update has the allocations that take on the job's version as they run.
	Update []*structs.Allocation
	// Postpone has allocations that are failed or out of reach, and on which a decision is not due
	// yet: those that lack a delayed evaluation, and one for each evaluation that is still needed.
	Postpone []Postponement
	// Deployment is set if the plan begins one, or changes how many allocations it waits for.
	Deployment *structs.Deployment
	// Groups sums the plan up by task group.
	Groups map[string]*Outcome
	// Deferred names the groups whose lower count, or removal, waits until the job's version has proved itself.
	Deferred []string
	// More is set if the job must be scheduled again once this plan is applied.
	More bool
	// Unfinished is set, and nothing else, if the request's Effort was not enough to bring its Summary up to date.
	// The job must be scheduled again.
	Unfinished bool
	// Paced is set if a change in an allocation's health may let the job go further.
	Paced bool
	// WatchesUnproven is set if that holds even for allocations whose health is not set yet.
	WatchesUnproven bool

	unmet        []*place.Ask
	explanations []*place.Explanation // of unmet, or nil
	predecessors map[*structs.Allocation]*structs.Allocation
}

// Stop ends an allocation.
type Stop = reconcile.Stop

// Postponement says when an allocation must be looked at again.
type Postponement = reconcile.Postponement

// Outcome counts what a plan means for one group's replicas.
type Outcome struct {
	Ignore            int // left as they are
	Place             int // wanted anew, whether or not there is room
	Stop              int // no longer wanted
	InPlaceUpdate     int
	DestructiveUpdate int // to be replaced, whether or not there is room
	Migrate           int // to leave a draining node
	Canary            int
	Preemptions       int // allocations of other jobs that are evicted
	// Queued is how many of Place, DestructiveUpdate, Migrate and Canary the plan does not place.
	Queued int
	// Failure says why there is no room for them. It is nil if there may be.
	Failure *structs.AllocMetric
	// Holds says why other replicas are not as the job asks, by cause.
	Holds []Hold
	// Findings answers the request's Survey.
	Findings Findings
}

// Hold counts the replicas that wait for one thing other than a node.
type Hold struct {
	Cause    string // a stable name
	Replicas int
	Message  string
}

func holdsOf(changes *reconcile.Changes) (holds []Hold) {
	if len(changes.Holds) == 0 {
		return nil
	}
	for _, cause := range slices.Sorted(maps.Keys(changes.Holds)) {
		if replicas := changes.Holds[cause]; replicas > 0 {
			holds = append(holds, Hold{string(cause), replicas, cause.Message()})
		}
	}
	return holds
}

// Size is the number of allocations that the plan changes.
func (p *Plan) Size() int { return len(p.Place) + len(p.Stop) + len(p.Update) }

// Need is what a job's waiting replicas ask of a node.
type Need struct {
	asks         []*place.Ask
	explanations []*place.Explanation
}

// Need returns what the plan found no room for, or nil.
func (p *Plan) Need() *Need {
	if len(p.unmet) == 0 {
		return nil
	}
	return &Need{p.unmet, p.explanations}
}
