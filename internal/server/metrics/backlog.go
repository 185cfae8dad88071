package metrics

import (
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/berth-scheduler/berth/internal/server/state"
	structs "github.com/berth-scheduler/berth/nomad-structs"
)

var (
	queueDepth = prometheus.NewDesc("berth_scheduler_queue_depth",
		"Jobs that wait for a scheduling pass.", nil, nil)
	queueAge = prometheus.NewDesc("berth_scheduler_queue_oldest_seconds",
		"How long the first of those jobs has been due.", nil, nil)
	jobsBlocked = prometheus.NewDesc("berth_scheduler_jobs_blocked",
		"Jobs that wait for room.", nil, nil)
	replicasWaiting = prometheus.NewDesc("berth_scheduler_replicas_waiting",
		"Replicas that wait for room, by the check that ruled out their last nodes.", []string{"reason"}, nil)
)

// Backlog collects the metrics of work that is not placed yet.
type Backlog struct{ Store *state.Store }

// Describe implements prometheus.Collector.
func (Backlog) Describe(out chan<- *prometheus.Desc) {
	describe(out, queueDepth, queueAge, jobsBlocked, replicasWaiting)
}

// Collect implements prometheus.Collector.
func (b Backlog) Collect(out chan<- prometheus.Metric) {
	snapshot, now := b.Store.Snapshot(), time.Now()
	var due, blocked int
	var oldest time.Duration
	waiting := map[structs.Reason]int{}
	for record := range snapshot.Jobs(state.AllNamespaces, "") {
		if record.OpenEvals == 0 {
			continue
		}
		isDue := false
		for eval := range snapshot.OpenEvals(record.Key()) {
			if eval.Status == structs.EvalStatusBlocked {
				blocked++
				countWaiting(waiting, eval)
			} else if !eval.WaitUntil.After(now) {
				isDue = true
				oldest = max(oldest, now.Sub(dueAt(eval)))
			}
		}
		if isDue {
			due++
		}
	}
	out <- gauge(queueDepth, due)
	out <- gauge(queueAge, oldest.Seconds())
	out <- gauge(jobsBlocked, blocked)
	for reason, n := range waiting {
		out <- gauge(replicasWaiting, n, string(reason))
	}
}

func countWaiting(waiting map[structs.Reason]int, blocked *structs.Evaluation) {
	for _, failure := range blocked.FailedTGAllocs {
		if last := len(failure.Reasons) - 1; last >= 0 {
			waiting[failure.Reasons[last].Reason] += failure.CoalescedFailures + 1
		}
	}
}

func dueAt(eval *structs.Evaluation) time.Time {
	if created := time.Unix(0, eval.CreateTime); created.After(eval.WaitUntil) {
		return created
	}
	return eval.WaitUntil
}
