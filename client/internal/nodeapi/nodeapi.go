// Package nodeapi serves the /v1/client routes, which the servers proxy to the
// node after they have checked the caller.
package nodeapi

import (
	"bytes"
	"encoding/json"
	"errors"
	"io/fs"
	"net/http"
	"strconv"

	"github.com/berth-scheduler/berth/client/internal/alloc/runner"
	"github.com/berth-scheduler/berth/client/internal/nodeapi/hoststats"
	"github.com/berth-scheduler/berth/client/internal/nodeapi/nodemeta"
	"github.com/berth-scheduler/berth/internal/api"
	"github.com/berth-scheduler/berth/internal/base/errkind"
)

// Node is what the routes serve.
type Node struct {
	// Lookup returns the state of one of the node's allocations.
	Lookup func(id string) (runner.Status, bool)
	// Checks returns the state of an allocation's service checks, by their IDs.
	Checks func(id string) map[string]api.CheckStatus
	// Drops counts the packets of an allocation that network policy has dropped.
	Drops func(id string) (ingress, egress uint64, enforced bool)
	Host  *hoststats.Collector
	Meta  *nodemeta.Store
	Tasks Tasks
	// DisableExec refuses to run commands in tasks.
	DisableExec bool

	meter *meter
}

// An allocHandler returns an error only before it has written anything.
type allocHandler func(http.ResponseWriter, *http.Request, runner.Status) error

// Handler returns the node's routes.
func Handler(n Node) http.Handler {
	n.meter = newMeter()
	mux := http.NewServeMux()
	mux.Handle("GET /v1/client/fs/logs/{id}", n.route(n.logs))
	mux.Handle("GET /v1/client/fs/ls/{id}", n.route(list))
	mux.Handle("GET /v1/client/fs/stat/{id}", n.route(stat))
	mux.Handle("GET /v1/client/fs/cat/{id}", n.route(read))
	mux.Handle("GET /v1/client/fs/readat/{id}", n.route(read))
	mux.Handle("GET /v1/client/allocation/{id}/checks", n.route(n.checks))
	mux.Handle("GET /v1/client/fs/stream/{id}", n.route(stream))
	mux.Handle("GET /v1/client/allocation/{id}/exec", n.route(n.exec))
	mux.Handle("GET /v1/client/allocation/{id}/stats", n.route(n.usage))
	for _, method := range []string{http.MethodPut, http.MethodPost} {
		mux.Handle(method+" /v1/client/allocation/{id}/restart", n.route(restart(n.Tasks)))
		mux.Handle(method+" /v1/client/allocation/{id}/signal", n.route(signal(n.Tasks)))
	}
	mux.HandleFunc("GET /v1/client/stats", n.hostStats)
	mux.HandleFunc("GET /v1/client/metadata", n.readMeta)
	mux.HandleFunc("PUT /v1/client/metadata", n.applyMeta)
	mux.HandleFunc("POST /v1/client/metadata", n.applyMeta)
	return mux
}

func (n Node) route(handle allocHandler) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		id := r.PathValue("id")
		status, ok := n.Lookup(id)
		if !ok {
			writeError(w, errkind.New(errkind.NotFound,
				"allocation %q is not on this node: it has not arrived yet, or its files have been cleaned up", id))
		} else if err := handle(w, r, status); err != nil {
			writeError(w, err)
		}
	}
}

func (n Node) checks(w http.ResponseWriter, _ *http.Request, status runner.Status) error {
	checks := map[string]api.CheckStatus{}
	if n.Checks != nil {
		checks = n.Checks(status.Report.ID)
	}
	writeJSON(w, checks)
	return nil
}

func writeJSON[T any](w http.ResponseWriter, value T) {
	var text bytes.Buffer
	if err := json.NewEncoder(&text).Encode(value); err != nil {
		writeError(w, err)
		return
	}
	w.Header().Set("Content-Type", "application/json")
	w.Header().Set("Content-Length", strconv.Itoa(text.Len())) // without it, a server passes each piece on by itself
	_, _ = text.WriteTo(w)                                     // a failure means that the caller has gone
}

// setPlainText keeps a browser from running a task's file as a page of the API's origin.
func setPlainText(w http.ResponseWriter) {
	w.Header().Set("Content-Type", "text/plain; charset=utf-8")
	w.Header().Set("X-Content-Type-Options", "nosniff")
}

func writeError(w http.ResponseWriter, err error) {
	code := http.StatusInternalServerError
	switch kind := errkind.KindOf(err); {
	case kind == errkind.Invalid:
		code = http.StatusBadRequest
	case kind == errkind.NotFound || errors.Is(err, fs.ErrNotExist):
		code = http.StatusNotFound
	case kind == errkind.Conflict:
		code = http.StatusConflict
	case kind == errkind.Forbidden || errors.Is(err, fs.ErrPermission):
		code = http.StatusForbidden
	}
	setPlainText(w)
	w.WriteHeader(code)
	_, _ = w.Write([]byte(err.Error()))
}

func byteCount(r *http.Request, name string) (int64, error) {
	text := r.URL.Query().Get(name)
	if text == "" {
		return 0, nil
	}
	count, err := strconv.ParseInt(text, 10, 64)
	if err != nil || count < 0 {
		return 0, errkind.New(errkind.Invalid, "%s must be a number of bytes, not %q", name, text)
	}
	return count, nil
}

func flag(r *http.Request, name string) (bool, error) {
	text := r.URL.Query().Get(name)
	if text == "" {
		return false, nil
	}
	set, err := strconv.ParseBool(text)
	if err != nil {
		return false, errkind.New(errkind.Invalid, "%s must be true or false, not %q", name, text)
	}
	return set, nil
}
