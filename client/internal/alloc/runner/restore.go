package runner

import (
	"context"
	"fmt"
	"time"

	structs "github.com/berth-scheduler/berth/nomad-structs"
)

// Remains is all that a node keeps in memory of a released allocation. Load has the rest.
type Remains struct {
	ReleasedAt time.Time
	Failed     bool
	// Service is set unless it is batch work, whose data is collected with its job.
	Service bool
	// KeepsData is set if its group passes data on to a successor, and it may still have some.
	KeepsData bool
}

// Remains describes an allocation that is released.
func (s Status) Remains() Remains {
	return Remains{
		ReleasedAt: s.ReleasedAt,
		Failed:     s.Report.ClientStatus == structs.AllocClientFailed,
		Service:    s.Alloc.Job.Type == structs.JobTypeService || s.Alloc.Job.Type == structs.JobTypeSystem,
		KeepsData:  s.Group.KeepsDisk() && !s.dataRemoved,
	}
}

// Restore returns a runner for each saved allocation that has work left, and the
// remains of the others. It changes no record.
func Restore(host *Host) (map[string]*Runner, map[string]Remains, error) {
	ids, err := records(host.StateDir).Names()
	if err != nil {
		return nil, nil, err
	}
	runners, ended := map[string]*Runner{}, map[string]Remains{}
	for _, id := range ids {
		r, err := restore(host, id)
		switch {
		case err != nil:
			return nil, nil, err
		case r.released() && len(r.SavedRuns()) == 0:
			r.closeDir(context.Background())
			ended[id] = r.Status().Remains()
		default:
			runners[id] = r
		}
	}
	return runners, ended, nil
}

// Load returns the runner of a released allocation, as it is after Run. If there
// is no record of that, the error is fs.ErrNotExist.
func Load(host *Host, id string) (*Runner, error) {
	r, err := restore(host, id)
	if err != nil {
		return nil, err
	}
	close(r.over)
	close(r.gone)
	return r, nil
}

func restore(host *Host, id string) (*Runner, error) {
	store := records(host.StateDir)
	rec, err := store.Load(id)
	if err != nil {
		return nil, err
	}
	if err := rec.check(); err != nil {
		return nil, store.Damaged(id, err)
	}
	if rec.Alloc.ID != id {
		return nil, store.Damaged(id, fmt.Errorf("it describes allocation %s", rec.Alloc.ID))
	}
	rec.Alloc.Job = rec.Job
	return newRunner(host, *rec), nil
}
