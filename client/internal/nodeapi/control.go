package nodeapi

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"io"
	"net/http"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/berth-scheduler/berth/client/internal/alloc/runner"
	"github.com/berth-scheduler/berth/internal/api"
	"github.com/berth-scheduler/berth/internal/base/errkind"
)

const maxControlRequest = 64 << 10

// Tasks is what the routes need of a fleet.Fleet in order to steer tasks.
type Tasks interface {
	Restart(ctx context.Context, allocID, task, reason string, asFailure bool) error
	RestartAll(ctx context.Context, allocID, reason string) error
	Signal(ctx context.Context, allocID, task, signal string) error
}

func restart(tasks Tasks) allocHandler {
	return control(func(ctx context.Context, allocID string, request api.AllocRestartRequest) error {
		switch {
		case request.AllTasks && request.TaskName != "":
			return errkind.New(errkind.Invalid, "a restart is for one task or for all: leave out TaskName or AllTasks")
		case request.AllTasks:
			return tasks.RestartAll(ctx, allocID, "User requested all tasks to restart")
		case request.TaskName == "":
			return tasks.Restart(ctx, allocID, "", "User requested running tasks to restart", false)
		}
		return tasks.Restart(ctx, allocID, request.TaskName, "User requested task to restart", false)
	})
}

func signal(tasks Tasks) allocHandler {
	return control(func(ctx context.Context, allocID string, request api.AllocSignalRequest) error {
		name := "SIG" + strings.TrimPrefix(strings.ToUpper(cmp.Or(request.Signal, "SIGKILL")), "SIG")
		if unix.SignalNum(name) == 0 {
			return errkind.New(errkind.Invalid, "%q is not a signal: use a name such as SIGHUP", request.Signal)
		}
		return tasks.Signal(ctx, allocID, request.Task, name)
	})
}

// control serves a route whose body may be empty, and whose answer is.
func control[Request any](act func(ctx context.Context, allocID string, request Request) error) allocHandler {
	return func(w http.ResponseWriter, r *http.Request, status runner.Status) error {
		var request Request
		if err := json.NewDecoder(http.MaxBytesReader(w, r.Body, maxControlRequest)).Decode(&request); err != nil && !errors.Is(err, io.EOF) {
			return errkind.New(errkind.Invalid, "the body is not the JSON that this route takes: %w", err)
		}
		if err := act(r.Context(), status.Alloc.ID, request); err != nil {
			return err
		}
		writeJSON(w, struct{}{})
		return nil
	}
}
