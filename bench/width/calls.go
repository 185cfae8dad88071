//go:build linux

package main

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/berth-scheduler/berth/bench/internal/rig"
)

type object = rig.Object

// entry has what the checks read of any object, or of any list's entry.
type entry struct {
	ID, AccessorID, Path, Name  string
	JobID, NodeID, EvalID       string
	DesiredStatus, ClientStatus string
	Status                      string
	JobVersion                  int
	SecretID, DispatchedJobID   string
	Items                       map[string]string
	Lock                        struct{ ID string }
}

func (e entry) key() string { return cmp.Or(e.ID, e.AccessorID, e.Path, e.Name) }

func keysOf(entries []entry) []string {
	keys := make([]string, len(entries))
	for i, e := range entries {
		keys[i] = e.key()
	}
	return keys
}

func (b *bench) call(method, route string, in any) rig.Response {
	r, err := b.Call(b.ctx, method, route, in, nil)
	b.must(err)
	return r
}

func (b *bench) get(route string) rig.Response         { return b.call(http.MethodGet, route, nil) }
func (b *bench) put(route string, in any) rig.Response { return b.call(http.MethodPut, route, in) }
func (b *bench) delete(route string)                   { b.call(http.MethodDelete, route, nil) }

// send is put for work that runs beside a row, and so must return its error.
func (b *bench) send(ctx context.Context, route string, in any) error {
	_, err := b.Call(ctx, http.MethodPut, route, in, nil)
	return err
}

// timeCall times one request, without encoding it or decoding its answer.
func (b *bench) timeCall(method, route string, in any) (r rig.Response) {
	if in != nil {
		encoded, err := json.Marshal(in)
		b.must(err)
		in = encoded
	}
	b.time(func() { r = b.call(method, route, in) })
	return r
}

func (b *bench) timeGet(route string) rig.Response { return b.timeCall(http.MethodGet, route, nil) }

func (b *bench) timePut(route string, in any) rig.Response {
	return b.timeCall(http.MethodPut, route, in)
}

func decode[T any](b *bench, r rig.Response) (value T) {
	b.must(json.Unmarshal(r.Body, &value))
	return value
}

func (b *bench) one(r rig.Response) entry    { return decode[entry](b, r) }
func (b *bench) many(r rig.Response) []entry { return decode[[]entry](b, r) }

// mentions checks that an answer has each of some texts.
func (b *bench) mentions(answer []byte, texts ...string) {
	for _, text := range texts {
		b.check(bytes.Contains(answer, []byte(text)), "%.100q is missing from: %.300s", text, answer)
	}
}

// gone checks that an object no longer exists.
func (b *bench) gone(route string) {
	_, err := b.Get(b.ctx, route, nil)
	b.check(err != nil && strings.Contains(err.Error(), "404 Not Found"), "%s should be gone: %v", route, err)
}

// watch blocks until done accepts the route's answer.
func watch[T any](b *bench, route string, done func(T) bool) {
	_, err := rig.Watch(b.ctx, b.API, route, done)
	b.must(err)
}

// evaluated waits for the scheduler to finish what a write has asked of it.
func (b *bench) evaluated(written rig.Response) {
	watch(b, "evaluation/"+b.one(written).EvalID, func(e entry) bool { return e.Status == "complete" })
}

// live returns the allocations of a job that should run.
func (b *bench) live(job string) []entry {
	return wanted(b.many(b.get("job/" + job + "/allocations")))
}

func wanted(allocs []entry) []entry {
	return slices.DeleteFunc(allocs, func(a entry) bool { return a.DesiredStatus != "run" })
}

// timeCLI times the system's own command line, and returns its output. The arguments are split at spaces.
func (b *bench) timeCLI(format string, args ...any) []byte {
	return b.timeExit(0, strings.Fields(fmt.Sprintf(format, args...))...)
}

func (b *bench) timeExit(code int, args ...string) []byte {
	cmd := rig.Command(b.ctx, b.System.Program, args...)
	cmd.Env = append(cmd.Env, "NOMAD_ADDR=http://"+b.HTTPAddress(), "NOMAD_TOKEN="+b.Token)
	var output, complaint bytes.Buffer
	cmd.Stdout, cmd.Stderr = &output, &complaint
	b.time(func() {
		err := cmd.Run()
		b.check(cmd.ProcessState.ExitCode() == code, "%v: %v: %.300s %.300s", args, err, &complaint, &output)
		b.spent += cmd.ProcessState.UserTime() + cmd.ProcessState.SystemTime()
	})
	return output.Bytes()
}

// jobFile returns the HCL of a job, with the fields that newJob sets.
func jobFile(job rig.Job) string {
	text := fmt.Sprintf("job %q {\n", job.ID)
	for i := range max(job.Groups, 1) {
		text += fmt.Sprintf(`group "app-%d" {
  count = %d
  update { max_parallel = 0 }
  task "app" {
    driver = "raw_exec"
    config { command = "/bin/sleep" }
    resources {
      cpu    = %d
      memory = %d
    }
  }
}
`, i, job.Count, job.CPU, job.MemoryMB)
	}
	return text + "}\n"
}

func (b *bench) writeJobFile(job rig.Job) string {
	path := filepath.Join(b.Dir, job.ID+".nomad.hcl")
	b.must(os.WriteFile(path, []byte(jobFile(job)), 0o600))
	return path
}
