package httpapi

import (
	"encoding/json"
	"slices"

	"github.com/berth-scheduler/berth/internal/api"
	"github.com/berth-scheduler/berth/internal/auth/acl"
	"github.com/berth-scheduler/berth/internal/base/errkind"
	"github.com/berth-scheduler/berth/internal/spec/driver/drivers"
	structs "github.com/berth-scheduler/berth/nomad-structs"
)

func (h *handler) execInAlloc(r *request) error {
	alloc, task, err := h.execTarget(r)
	if err != nil {
		return err
	}
	return h.proxyToNode(r, alloc.NodeID, mayExecIn(alloc, task))
}

func mayExecIn(alloc *structs.Allocation, task *structs.Task) func(*request) bool {
	return func(r *request) bool {
		// A command in a task that is not isolated is one on the node.
		isolated := drivers.Lookup(task.Driver).Isolated
		return r.mayActIn(alloc.Namespace) && (isolated || r.grants.InNamespace(alloc.Namespace, acl.AllocNodeExec))
	}
}

// execTarget finds the task that a request wants a command run in, if the caller may do that.
func (h *handler) execTarget(r *request) (*structs.Allocation, *structs.Task, error) {
	alloc, err := h.alloc(r)
	if err != nil {
		return nil, nil, err
	}
	task := alloc.Group().LookupTask(r.query.Get("task"))
	switch {
	case task == nil:
		return nil, nil, invalid("the allocation has no task %q: name one with ?task=", r.query.Get("task"))
	case !mayExecIn(alloc, task)(r):
		return nil, nil, denied("a command in a %s task runs on the node itself, which needs %s",
			task.Driver, capabilitiesIn(alloc.Namespace, acl.AllocNodeExec))
	case r.boolParam("ws_handshake", false):
		return nil, nil, invalid("ws_handshake is not supported: send the token in the %s header", api.HeaderToken)
	}
	return alloc, task, nil
}

// runJobAction is execInAlloc with a command that the job names.
func (h *handler) runJobAction(r *request) error {
	jobID := r.id
	r.id = r.query.Get("allocID")
	alloc, task, err := h.execTarget(r)
	if err != nil {
		return err
	}
	if alloc.JobID != jobID {
		return invalid("allocation %s is not one of job %q", alloc.ID, jobID)
	}
	name := r.query.Get("action")
	i := slices.IndexFunc(task.Actions, func(action *structs.Action) bool { return action.Name == name })
	if i < 0 {
		return errkind.New(errkind.NotFound, "task %q has no action %q", task.Name, name)
	}
	command, err := json.Marshal(append([]string{task.Actions[i].Command}, task.Actions[i].Args...))
	if err != nil {
		return err
	}
	r.query.Set("command", string(command))
	r.Request = r.Clone(r.Context())
	r.URL.Path = "/v1/client/allocation/" + alloc.ID + "/exec"
	r.URL.RawPath = ""
	r.URL.RawQuery = r.query.Encode()
	return h.proxyToNode(r, alloc.NodeID, mayExecIn(alloc, task))
}

func (h *handler) listJobActions(r *request) error {
	record, err := h.job(r, versionsOf)
	if err != nil {
		return err
	}
	actions := []api.JobAction{}
	for _, group := range record.Job().TaskGroups {
		for _, task := range group.Tasks {
			for _, action := range task.Actions {
				actions = append(actions, api.JobAction{Action: *action, TaskName: task.Name, TaskGroupName: group.Name})
			}
		}
	}
	return r.reply(actions)
}
