package fleet

import (
	"github.com/berth-scheduler/berth/internal/base/notify"

	structs "github.com/berth-scheduler/berth/nomad-structs"
)

// post needs f.mu. It files a copy, so that the acknowledgement of an earlier
// delivery of the same report does not cancel this one.
func (f *Fleet) post(report *structs.AllocReport) {
	f.outbox[report.ID] = new(*report)
	notify.Send(f.reported)
}

// Repeat makes the report of each allocation that the node holds due again.
func (f *Fleet) Repeat() {
	f.mu.Lock()
	defer f.mu.Unlock()
	for _, r := range f.runners {
		if report := r.Status().Report; !report.Vacated {
			f.post(report)
		}
	}
}

// Reported receives after a report has become due. It has one reader.
func (f *Fleet) Reported() <-chan struct{} { return f.reported }

// Due returns up to limit reports that the servers have not acknowledged.
func (f *Fleet) Due(limit int) []*structs.AllocReport {
	f.mu.Lock()
	defer f.mu.Unlock()
	var due []*structs.AllocReport
	for _, report := range f.outbox {
		due = append(due, report)
		if len(due) == limit {
			break
		}
	}
	return due
}

// Acknowledge takes delivered reports off the list, unless newer ones have come.
func (f *Fleet) Acknowledge(delivered []*structs.AllocReport) {
	f.mu.Lock()
	defer f.mu.Unlock()
	for _, report := range delivered {
		if f.outbox[report.ID] == report {
			delete(f.outbox, report.ID)
		}
		if r := f.runners[report.ID]; r != nil {
			r.Delivered()
		}
		if report.Vacated {
			f.acknowledgeRelease(report.ID)
		}
	}
}
