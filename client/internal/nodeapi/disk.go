package nodeapi

import (
	"net/http"
	"slices"

	"github.com/hashicorp/go-hclog"

	"github.com/berth-scheduler/berth/client/internal/alloc/allocdir"
	"github.com/berth-scheduler/berth/client/internal/alloc/runner"
	"github.com/berth-scheduler/berth/client/internal/alloc/treecopy"
	"github.com/berth-scheduler/berth/internal/base/errkind"
)

// Disks serves the ephemeral disks of ended allocations to the servers, which
// have checked that the successor's node is the one that asks.
type Disks struct {
	// Status answers errkind.NotFound only if the node does not have the allocation.
	Status func(id string) (runner.Status, error)
	// Unrecorded returns the directory of one that has lost its record.
	Unrecorded func(id string) (allocdir.Dir, bool)
	Log        hclog.Logger
}

func (d Disks) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	id := r.PathValue("id")
	if dir, left := d.Unrecorded(id); left {
		tasks := dir.Tasks()
		d.send(w, r, dir, func(name string) bool { return slices.Contains(tasks, name) })
		return
	}
	status, err := d.Status(id)
	switch {
	case errkind.KindOf(err) == errkind.NotFound || err == nil && !status.HasData():
		// The successor starts without the data on this answer, and on no other.
		http.Error(w, "the allocation's files are gone", http.StatusGone)
		return
	case err != nil:
		writeError(w, err)
		return
	case !status.Report.Vacated:
		writeError(w, errkind.New(errkind.Conflict, "allocation %s has not ended", id))
		return
	}
	d.send(w, r, status.Dir, func(name string) bool { return status.Group.LookupTask(name) != nil })
}

func (d Disks) send(w http.ResponseWriter, r *http.Request, dir allocdir.Dir, hasTask func(name string) bool) {
	query := r.URL.Query()
	tasks := slices.DeleteFunc(query["task"], func(name string) bool { return !hasTask(name) })
	w.Header().Set("Content-Type", "application/octet-stream")
	err := treecopy.Send(flushingWriter{w}, string(dir), allocdir.DataPaths(tasks), treecopy.ParsePosition(query.Get("resume")))
	if err != nil {
		d.Log.Warn("cannot send an allocation's data to its successor", "alloc_id", r.PathValue("id"), "error", err)
	}
}

type flushingWriter struct{ to http.ResponseWriter }

func (f flushingWriter) Write(data []byte) (int, error) {
	n, err := f.to.Write(data)
	if err != nil {
		return n, err
	}
	return n, http.NewResponseController(f.to).Flush()
}
