package nodeapi

import (
	"encoding/json"
	"net/http"
	"time"

	"github.com/berth-scheduler/berth/client/internal/alloc/runner"
	"github.com/berth-scheduler/berth/internal/base/errkind"
	"github.com/berth-scheduler/berth/internal/base/retry"
	structs "github.com/berth-scheduler/berth/nomad-structs"
)

const (
	pollPeriod      = 100 * time.Millisecond
	heartbeatPeriod = time.Second
)

// frame is a piece of a log or a file. An empty one is a heartbeat.
type frame struct {
	Data      []byte `json:",omitempty"`
	File      string `json:",omitempty"`
	Offset    int64  `json:",omitempty"` // in File, after Data
	FileEvent string `json:",omitempty"`
}

type logQuery struct {
	task, stream           string
	follow, plain, fromEnd bool
	offset                 int64
}

func parseLogQuery(r *http.Request, group *structs.TaskGroup) (q logQuery, err error) {
	values := r.URL.Query()
	q.task, q.stream = values.Get("task"), values.Get("type")
	task := group.LookupTask(q.task)
	switch {
	case q.task == "":
		return q, errkind.New(errkind.Invalid, "must provide task name")
	case q.stream != "stdout" && q.stream != "stderr":
		return q, errkind.New(errkind.Invalid, "must provide log type (stdout/stderr)")
	case task == nil:
		return q, errkind.New(errkind.Invalid, "unknown task name %q", q.task)
	case task.LogConfig.Disabled:
		return q, errkind.New(errkind.NotFound, "task %q has no logs, because its logs block disables them", q.task)
	}
	q.follow, err = flag(r, "follow")
	if err != nil {
		return q, err
	}
	q.plain, err = flag(r, "plain")
	if err != nil {
		return q, err
	}
	q.offset, q.fromEnd, err = startingPoint(r)
	return q, err
}

func startingPoint(r *http.Request) (offset int64, fromEnd bool, err error) {
	origin := r.URL.Query().Get("origin")
	if origin != "" && origin != "start" && origin != "end" {
		return 0, false, errkind.New(errkind.Invalid, "origin must be start or end")
	}
	offset, err = byteCount(r, "offset")
	return offset, origin == "end", err
}

func (n Node) logs(w http.ResponseWriter, r *http.Request, status runner.Status) error {
	q, err := parseLogQuery(r, status.Group)
	if err != nil {
		return err
	}
	cursor := &cursor{alloc: status, task: q.task, stream: q.stream}
	defer cursor.close()
	state := status.Report.TaskStates[q.task]
	switch found, err := cursor.seek(q.offset, q.fromEnd); {
	case err != nil:
		return err
	case !found && state.StartedAt.IsZero() && (!q.follow || state.State == structs.TaskStateDead):
		return errkind.New(errkind.NotFound, "task %q has not started, so it has no logs", q.task)
	}
	finished := func() bool {
		status, ok := n.Lookup(status.Report.ID)
		return !q.follow || !ok || status.Report.TaskStates[q.task].State == structs.TaskStateDead
	}
	streamFrames(w, r, q.plain, finished, cursor.drain)
	return nil
}

// streamFrames answers with what drain sends, again and again until finished says so.
func streamFrames(w http.ResponseWriter, r *http.Request, plain bool, finished func() bool, drain func(send func(frame) error) error) {
	w.Header().Set("Content-Type", "application/json")
	if plain {
		setPlainText(w)
	}
	encoder, sentAt := json.NewEncoder(w), time.Now()
	send := func(f frame) (err error) {
		sentAt = time.Now()
		if plain {
			_, err = w.Write(f.Data)
			return err
		}
		return encoder.Encode(f)
	}
	for {
		// A task's log is complete before it counts as dead, so ask first.
		last := finished()
		err := drain(send)
		if err == nil && last {
			return
		}
		if err == nil && time.Since(sentAt) >= heartbeatPeriod {
			err = send(frame{})
		}
		if err != nil || http.NewResponseController(w).Flush() != nil || !retry.Sleep(r.Context(), pollPeriod) {
			// Only a broken connection tells the caller that the body is incomplete.
			panic(http.ErrAbortHandler)
		}
	}
}
