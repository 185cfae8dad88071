package httpapi

import (
	"cmp"
	"errors"
	"fmt"
	"net/http"

	"github.com/berth-scheduler/berth/internal/api"
	"github.com/berth-scheduler/berth/internal/auth/acl"
	"github.com/berth-scheduler/berth/internal/server"
	"github.com/berth-scheduler/berth/internal/server/state"
)

const (
	variablesPattern = "/v1/vars"
	variablePattern  = "/v1/var/{id...}"
)

// onVariable asks for a capability on the variable of the path.
func onVariable(capability acl.Capability) access {
	return access{
		name:   "variable:" + string(capability),
		admits: func(r *request) bool { return r.grants.OnVariable(r.namespace(), r.id, capability) },
		needs: func(r *request) string {
			return fmt.Sprintf("%s on variable %.128q in namespace %.128q", capability, r.id, r.namespace())
		},
	}
}

// listsVariables gives a token without rights an empty list, as Nomad does. A caller
// without a token is refused, since an empty list would hide that the token is missing.
var listsVariables = access{
	name: "variable:list", needs: saying("a token that may list variables"),
	admits: func(r *request) bool {
		return r.token != anonymousToken || r.grants.OnSomeVariable(r.namespace(), acl.List)
	},
}

// variableName returns the variable that the request's path names.
func (r *request) variableName() (state.VariableName, error) {
	if r.namespace() == api.AllNamespaces {
		return state.VariableName{}, r.needOneNamespace("variable")
	}
	return state.VariableName{Namespace: r.namespace(), Path: r.id}, r.badParam
}

// casParam returns the index that a write expects, or nil.
func (r *request) casParam() *uint64 {
	if !r.query.Has("cas") {
		return nil
	}
	return new(r.uintParam("cas", 64))
}

func variableStub(v *state.Variable) api.VariableStub {
	return api.VariableStub{
		Namespace: v.Name.Namespace, Path: v.Name.Path,
		CreateIndex: v.CreateIndex, ModifyIndex: v.ModifyIndex, CreateTime: v.CreateTime, ModifyTime: v.ModifyTime,
	}
}

// Only the list fits a declaration: a variable is encrypted, and has a lock and an index of its own.
var _ = serve(&object[state.Variable]{
	table: state.Variables, listPath: variablesPattern, list: listsVariables.scoped(),
	visible: func(r *request, namespace, path string) bool { return r.grants.OnVariable(namespace, path, acl.List) },
	opens:   func(r *request, namespace string) bool { return r.grants.OnSomeVariable(namespace, acl.List) },
	stub:    func(v view, variable *state.Variable) any { return v.r.showVariable(variable) },
	adjust: func(_ *request, list *listing[*state.Variable]) {
		list.forms = append(list.forms, func(variable *state.Variable) any { return variableStub(variable) })
	},
})

func (h *handler) readVariable(r *request) error {
	name, err := r.variableName()
	if err != nil {
		return err
	}
	snapshot, err := h.awaitVariable(r, name)
	if err != nil {
		return err
	}
	h.setReadHeaders(r, snapshot.VariableIndex(name))
	variable := snapshot.Variable(name)
	if variable == nil {
		return notFound("variable")
	}
	items, err := h.Server.Keyring.OpenVariable(snapshot, variable)
	if err != nil {
		return err
	}
	r.w.Header().Set("Cache-Control", "no-store")
	return r.reply(api.Variable{VariableStub: r.showVariable(variable), Items: items})
}

// awaitVariable is h.read for one variable. Every template watches some, so a
// write must not make the watchers of the others ask again.
func (h *handler) awaitVariable(r *request, name state.VariableName) (*state.Snapshot, error) {
	index, wait := r.uintParam("index", 64), r.waitParam()
	snapshot, err := h.current(r)
	if err != nil || snapshot.VariableIndex(name) > index {
		return snapshot, err
	}
	if h.beyondTheLog(r, index) {
		index = snapshot.VariableIndex(name)
	}
	known := snapshot.Variable(name)
	changed := func(now *state.Snapshot) bool { return now.Variable(name) != known }
	if err := h.awaitChange(r, state.VariablesTopic, max(index, snapshot.IndexOf(state.VariablesTopic)), wait, changed); err != nil {
		return nil, err
	}
	return h.current(r)
}

func (h *handler) putVariable(r *request) error {
	var body api.Variable
	expect := r.casParam()
	name, err := r.variableName()
	if err != nil {
		return err
	}
	if err := r.decode(&body); err != nil {
		return err
	}
	operation, err := r.lockOperation()
	if err != nil {
		return err
	}
	// As in Nomad, the path outranks the body. A secret is not put in the default namespace by oversight, though.
	if r.query.Get("namespace") == "" && body.Namespace != "" && body.Namespace != name.Namespace {
		return invalid("the body has namespace %q: add ?namespace=%[1]s", body.Namespace)
	}
	lock := cmp.Or(body.Lock, &api.VariableLock{})
	write := server.VariableWrite{Name: name, Items: body.Items, ExpectIndex: expect, LockID: lock.ID}
	switch {
	case operation == lockRenew:
		return h.renewLock(r, name, lock.ID)
	case operation == lockRelease && len(body.Items) > 0:
		return invalid("a release leaves the items as they are: write them first, with the lock's ID")
	case operation == lockRelease:
		return h.releaseLock(r, name, lock.ID)
	case operation == lockAcquire:
		write.Acquire, err = askedLock(lock)
		if err != nil {
			return err
		}
	case body.Lock != nil && lock.ID == "":
		return invalid("the body has a Lock without an ID: to get one, add ?%s", lockAcquire)
	}
	variable, err := h.Server.PutVariable(r.Context(), write)
	if err != nil {
		return h.replyConflict(r, name, err)
	}
	setIndex(r.w, variable.ModifyIndex)
	return r.reply(api.Variable{VariableStub: withLock(variable), Items: body.Items})
}

func (h *handler) deleteVariable(r *request) error {
	expect := r.casParam()
	name, err := r.variableName()
	if err != nil {
		return err
	}
	if err := r.replyWritten(h.write(r, &state.DeleteVariable{Name: name, ExpectIndex: expect})); err != nil {
		return h.replyConflict(r, name, err)
	}
	r.w.WriteHeader(http.StatusNoContent)
	return nil
}

// replyConflict answers a failed check-and-set with the variable that is there,
// and its items if the caller may read them. It returns any other error.
func (h *handler) replyConflict(r *request, name state.VariableName, err error) error {
	conflict, ok := errors.AsType[*state.VariableConflict](err)
	if !ok {
		return err
	}
	shown := api.Variable{VariableStub: api.VariableStub{Namespace: name.Namespace, Path: name.Path}}
	if conflict.Current != nil {
		shown.VariableStub = variableStub(conflict.Current)
		if r.grants.OnVariable(name.Namespace, name.Path, acl.Read) {
			shown.Items, _ = h.Server.Keyring.OpenVariable(h.Server.State().Snapshot(), conflict.Current) // the conflict is the news
		}
	}
	if conflict.Locked {
		shown.Lock = &api.VariableLock{} // an empty one tells this conflict from the other
	}
	setIndex(r.w, shown.ModifyIndex)
	r.w.Header().Set("Content-Type", "application/json")
	r.w.WriteHeader(http.StatusConflict)
	return r.reply(shown)
}
