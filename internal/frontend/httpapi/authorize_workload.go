package httpapi

import (
	"bytes"
	"slices"

	"github.com/berth-scheduler/berth/internal/api"
	"github.com/berth-scheduler/berth/internal/auth/acl"
	"github.com/berth-scheduler/berth/internal/auth/identity"
	"github.com/berth-scheduler/berth/internal/server/state"
)

// registryPatterns are the routes that any task may read, as if it had read-job.
var registryPatterns = []string{"/v1/services", "/v1/service/{id...}"}

// authenticateWorkload learns what a task may do on a route with its identity.
func (h *handler) authenticateWorkload(snapshot *state.Snapshot, token string, route *route) (caller, error) {
	claims, err := h.Server.Keyring.AuthenticateWorkload(snapshot, token)
	if err != nil {
		return caller{}, denied("%w", err)
	}
	alloc := snapshot.Alloc(claims.AllocationID)
	task := acl.Workload{Namespace: alloc.Namespace, JobID: alloc.Job.SubmittedID(), Group: alloc.TaskGroup, Task: claims.Task}
	who := caller{allocID: alloc.ID}
	if claims.Expiry != nil {
		who.expires = claims.Expiry.Time()
	}
	for policy := range snapshot.Policies("") {
		if task.Holds(policy) {
			who.policies = append(who.policies, policy.Name)
		}
	}
	grants, rules, err := h.grantsOf(snapshot, who.policies)
	if err != nil {
		return caller{}, err
	}
	who.rules = rules
	who.grants = task.Grants(grants)
	if route.method == get && slices.Contains(registryPatterns, route.pattern) {
		who.grants = who.grants.WithEverywhere(acl.ReadJob)
	}
	return who, nil
}

// decideForOtherTasks says which of the further tasks in a request would be admitted too, so that their node can share an answer.
func (h *handler) decideForOtherTasks(r *request) {
	tokens := r.Header.Values(api.HeaderOtherTask)
	if len(tokens) == 0 || len(tokens) > api.MaxOtherTasks || h.Server == nil || h.ACLEnabled && r.allocID == "" {
		return
	}
	snapshot := h.Server.State().Snapshot()
	other := request{Request: r.Clone(r.Context()), query: r.query, id: r.id, route: r.route}
	admitted := bytes.Repeat([]byte("0"), len(tokens))
	for i, token := range tokens {
		other.Header.Set(api.HeaderToken, token)
		if identity.IsToken(token) && h.authorize(&other, snapshot) == nil {
			admitted[i] = '1'
		}
	}
	r.w.Header().Set(api.HeaderAdmitted, string(admitted))
}
