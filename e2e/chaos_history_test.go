package e2e

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"net/http"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/anishathalye/porcupine"
	"github.com/hashicorp/nomad/api"
	"github.com/shoenig/test/must"
)

const (
	// callPatience is short, so that a paused server has new requests waiting when it resumes.
	callPatience = 1500 * time.Millisecond
	// callsPerKey bounds the unknown writes of one key, which the cost of the check grows with.
	callsPerKey = 500
)

// history is the calls of all callers, with their answers and times.
type history struct {
	began time.Time

	mu         sync.Mutex
	operations []porcupine.Operation
}

func newHistory() *history { return &history{began: time.Now()} }

func (h *history) all() []porcupine.Operation {
	h.mu.Lock()
	defer h.mu.Unlock()
	return slices.Clip(h.operations)
}

// awaitWrites waits until some writes that are sent from now on are acknowledged.
func (h *history) awaitWrites(t *testing.T) {
	t.Helper()
	from, now := len(h.all()), int64(time.Since(h.began))
	eventually(t, func() error {
		count := 0
		for _, operation := range h.all()[from:] {
			if operation.Call > now && operation.Input.(cellCall).verb != verbRead && operation.Output.(cellAnswer).outcome == outcomeDone {
				count++
			}
		}
		if count < 10 {
			return fmt.Errorf("the cluster has acknowledged only %d writes", count)
		}
		return nil
	})
}

// readEveryKey ends the history, so that a write that was lost late is missed.
func (h *history) readEveryKey(t *testing.T, through *agent) {
	reader, read := h.newCaller(t, 0, through), map[string]bool{}
	for _, operation := range h.all() {
		key := operation.Input.(cellCall).key
		eventually(t, func() error {
			read[key] = read[key] || reader.call(cellCall{key: key, verb: verbRead})
			if !read[key] {
				return fmt.Errorf("cannot read %s", key)
			}
			return nil
		})
	}
}

func (h *history) mustBeLinearizable(t *testing.T, picturePath string) {
	t.Helper()
	counts := map[string]int{}
	for _, operation := range h.all() {
		counts[fmt.Sprint(operation.Input.(cellCall).verb, "/", operation.Output.(cellAnswer).outcome)]++
	}
	t.Log("checking", len(h.all()), "calls:", counts)
	if result := porcupine.CheckOperationsTimeout(cellModel, h.all(), patience); result != porcupine.Ok {
		_, found := porcupine.CheckOperationsVerbose(cellModel, h.all(), patience)
		must.NoError(t, porcupine.VisualizePath(cellModel, found, picturePath))
		t.Errorf("the history is not shown to be linearizable (%s): see %s", result, picturePath)
	}
}

// startCallers has two callers on each server, and one on each client.
func (c *chaos) startCallers() (stop func()) {
	var loops []func()
	for i, through := range slices.Concat(c.servers, c.agents()) {
		caller, random := c.history.newCaller(c.t, i, through), c.random(uint64(100+i))
		loops = append(loops, func() {
			if !caller.call(caller.choose(random)) {
				time.Sleep(200 * time.Millisecond)
			}
			time.Sleep(time.Duration(random.IntN(100)) * time.Millisecond)
		})
	}
	return repeat(c.t, loops...)
}

// repeat calls each function over and over in a goroutine, until stop or the end of the test.
func repeat(t *testing.T, steps ...func()) (stop func()) {
	ctx, cancel := context.WithCancel(t.Context())
	var running sync.WaitGroup
	for _, step := range steps {
		running.Go(func() {
			for ctx.Err() == nil {
				step()
			}
		})
	}
	stop = func() {
		cancel()
		running.Wait()
	}
	t.Cleanup(stop)
	return stop
}

// caller makes one call at a time through one agent.
type caller struct {
	t       *testing.T
	history *history
	id      int
	address string
	calls   int
	known   map[string]version // the last that it saw, by key
}

type version struct {
	cell
	index  uint64
	lockID string
}

func (h *history) newCaller(t *testing.T, id int, through *agent) *caller {
	return &caller{t: t, history: h, id: id, address: through.api.Address(), known: map[string]version{}}
}

func (c *caller) choose(random *rand.Rand) cellCall {
	c.calls++
	kind := pick(random, []string{"variable", "variable", "lock", "job"})
	key := fmt.Sprint(kind, "-", len(c.history.all())/callsPerKey)
	call := cellCall{key: key, verb: verbSwap, expect: c.known[key].value, value: fmt.Sprint(c.id, ".", c.calls)}
	switch {
	case random.IntN(2) == 0:
		return cellCall{key: key, verb: verbRead}
	case kind == "lock" && c.known[key].locked: // whoever holds it, since an unknown write may have taken it
		call.verb = verbRelease
	case kind == "lock":
		call.verb = verbAcquire
	case kind == "variable" && random.IntN(3) == 0:
		call.verb = verbPut
	}
	return call
}

// request returns a call's form in the API.
func (c *caller) request(call cellCall) (method, path string, body any) {
	known, isJob := c.known[call.key], strings.HasPrefix(call.key, "job")
	variable := &api.Variable{Items: api.VariableItems{"v": call.value}}
	path = "/v1/var/" + call.key
	switch {
	case call.verb == verbRead && isJob:
		return http.MethodGet, "/v1/job/" + call.key, nil
	case call.verb == verbRead:
		return http.MethodGet, path, nil
	case isJob:
		task := api.NewTask("t", "raw_exec").SetConfig("command", "true")
		job := (&api.Job{ID: &call.key, Meta: variable.Items}).AddTaskGroup(api.NewTaskGroup("g", 0).AddTask(task))
		return http.MethodPut, "/v1/jobs", api.JobRegisterRequest{Job: job, EnforceIndex: true, JobModifyIndex: known.index}
	case call.verb == verbSwap:
		path += fmt.Sprint("?cas=", known.index)
	case call.verb == verbAcquire:
		path = path + "?lock-acquire"
		variable.Lock = &api.VariableLock{TTL: "24h"}
	case call.verb == verbRelease:
		path = path + "?lock-release"
		variable = &api.Variable{Lock: &api.VariableLock{ID: known.lockID}}
	}
	return http.MethodPut, path, variable
}

func (c *caller) send(method, path string, body any) (status int, answer []byte, err error) {
	var encoded bytes.Buffer
	if body != nil {
		if err := json.NewEncoder(&encoded).Encode(body); err != nil {
			return 0, nil, err
		}
	}
	ctx, cancel := context.WithTimeout(context.Background(), callPatience)
	defer cancel()
	request, err := http.NewRequestWithContext(ctx, method, c.address+path, &encoded)
	if err != nil {
		return 0, nil, err
	}
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		return 0, nil, err
	}
	defer response.Body.Close()
	answer, err = io.ReadAll(response.Body)
	return response.StatusCode, answer, err
}

// call adds a call to the history, and reports whether its outcome is known.
func (c *caller) call(call cellCall) bool {
	sent := time.Since(c.history.began)
	status, body, err := c.send(c.request(call))
	answered := time.Since(c.history.began)
	answer := cellAnswer{outcome: outcomeUnknown}
	switch {
	case errors.Is(err, syscall.ECONNREFUSED): // it was never sent
		return false
	case err != nil:
	case status == http.StatusOK:
		c.learn(call, body)
		answer = cellAnswer{outcomeDone, c.known[call.key].cell}
	case status == http.StatusNotFound && call.verb == verbRead:
		answer.outcome = outcomeDone
	case status == http.StatusConflict, bytes.Contains(body, []byte(api.RegisterEnforceIndexErrPrefix)):
		answer.outcome = outcomeRefused
	case status < http.StatusInternalServerError && status != http.StatusTooManyRequests:
		c.t.Errorf("%+v was answered with %d: %s", call, status, body)
	}
	if answer.outcome != outcomeUnknown || call.verb != verbRead {
		operation := operationOf(call, answer, sent, answered)
		operation.ClientId = c.id
		c.history.mu.Lock()
		defer c.history.mu.Unlock()
		c.history.operations = append(c.history.operations, operation)
	}
	return answer.outcome != outcomeUnknown
}

// learn notes the version that a successful call saw or made.
func (c *caller) learn(call cellCall, body []byte) {
	var shown struct {
		Items, Meta                 map[string]string
		ModifyIndex, JobModifyIndex uint64
		Lock                        struct{ ID string }
	}
	if err := json.Unmarshal(body, &shown); err != nil {
		c.t.Errorf("%+v was answered with %q: %v", call, body, err)
	}
	seen := version{cell{shown.Items["v"], shown.Lock.ID != ""}, shown.ModifyIndex, shown.Lock.ID}
	if strings.HasPrefix(call.key, "job") {
		seen.value, seen.index = shown.Meta["v"], shown.JobModifyIndex
	}
	if call.verb != verbRead {
		seen.cell, _ = call.effect(cell{value: call.expect})
	}
	c.known[call.key] = seen
}
