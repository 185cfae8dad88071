package planner

import (
	"github.com/berth-scheduler/berth/internal/server/state"
	structs "github.com/berth-scheduler/berth/nomad-structs"
	"github.com/berth-scheduler/berth/scheduler"
)

const (
	// passEffort is how many allocations a pass may load into a summary, or look at there. That takes about 2 ms.
	passEffort = 2000
	// keepFrom is the number of allocations from which a summary is worth its memory. A smaller one is made for each pass.
	keepFrom = 32
)

// summaries are what the planner keeps of large jobs between their passes. A job
// gets one in its first pass under this leader, from the state alone.
type summaries struct {
	byJob            map[state.JobKey]*summary
	followingNodes   state.Set[*summary]
	effort, keepFrom int
}

type summary struct {
	*scheduler.Summary
	loaded bool
	// loadFrom is the ID from which the job's allocations have yet to be loaded. Changes to any are applied meanwhile.
	loadFrom string
	// deploymentID is for the deployment that a pass may begin, and is kept until that pass has finished.
	deploymentID string
}

func newSummaries() summaries {
	return summaries{byJob: map[state.JobKey]*summary{}, effort: passEffort, keepFrom: keepFrom}
}

func (s *summaries) observe(changes []state.AllocChange) {
	if len(s.byJob) == 0 {
		return
	}
	for _, change := range changes {
		key := state.AllocJob(change.Alloc)
		kept := s.byJob[key]
		switch {
		case kept == nil:
		case change.Kind == state.AllocStored:
			kept.Put(change.Alloc)
		case change.Kind == state.AllocRechecked:
			kept.Recheck(change.Alloc)
		default:
			kept.Remove(change.Alloc)
			if kept.loaded && kept.Len() < max(s.keepFrom, 1) { // a job that is collected gets no further pass
				s.drop(key)
			}
		}
	}
}

func (s *summaries) recheckNode(snapshot *state.Snapshot, id string) {
	if len(s.byJob) == 0 {
		return
	}
	for kept := range s.followingNodes {
		kept.RecheckNode(id)
	}
	for alloc := range snapshot.NodeAllocs(id) {
		if kept := s.byJob[state.AllocJob(alloc)]; kept != nil {
			kept.Recheck(alloc)
		}
	}
}

func (s *summaries) keep(key state.JobKey, kept *summary) {
	s.byJob[key] = kept
	if kept.FollowsNodes() {
		s.followingNodes.Add(kept)
	}
}

func (s *summaries) drop(key state.JobKey) {
	delete(s.followingNodes, s.byJob[key])
	delete(s.byJob, key)
}

// settle keeps a summary that has been worked on, unless that work is finished and it is small.
func (s *summaries) settle(key state.JobKey, current *summary, finished bool) {
	if finished && current.Len() < max(s.keepFrom, 1) {
		s.drop(key)
	} else {
		s.keep(key, current)
	}
}

// of returns the summary that is kept of a job, or else a new one.
func (s *summaries) of(key state.JobKey, job *structs.Job) *summary {
	if kept := s.byJob[key]; kept != nil && kept.Matches(job) {
		return kept
	}
	s.drop(key)
	return &summary{Summary: scheduler.NewSummary(job)}
}

// load adds up to effort of a job's allocations, and returns the effort that is left.
func (s *summary) load(snapshot *state.Snapshot, key state.JobKey, effort int) int {
	if s.loaded {
		return effort
	}
	for alloc := range snapshot.JobAllocsFrom(key, s.loadFrom) {
		if effort == 0 {
			s.loadFrom = alloc.ID
			return 0
		}
		s.Put(alloc)
		effort--
	}
	s.loaded = true
	return effort
}

// scheduleChanges is schedule for a real pass. It does a slice of the work on the
// job's summary, and the plan is Unfinished unless that has brought it up to date.
func (p *Planner) scheduleChanges(key state.JobKey, request scheduler.Request) *scheduler.Plan {
	current := p.summaries.of(key, request.Job)
	request.Summary, request.Effort = current.Summary, current.load(p.snapshot, key, p.summaries.effort)
	plan := &scheduler.Plan{Unfinished: true}
	if request.Effort > 0 {
		if current.deploymentID == "" {
			current.deploymentID = p.newID()
		}
		request.NewDeploymentID = current.deploymentID
		plan = p.schedule(key, request)
	}
	if !plan.Unfinished {
		current.deploymentID = ""
	}
	p.summaries.settle(key, current, !plan.Unfinished)
	return plan
}
