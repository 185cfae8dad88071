//go:build linux

// Package bench measures the built binary on its real path: HTTP in, Raft on
// disk, every check on. Run it with `make bench`.
package bench

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/shoenig/test/must"

	"github.com/berth-scheduler/berth/bench/internal/rig"
	"github.com/berth-scheduler/berth/internal/ops/simnode"
	structs "github.com/berth-scheduler/berth/nomad-structs"
)

const (
	berth       = "../berth"
	connections = 8
	patience    = 10 * time.Minute
)

var web = &http.Client{Transport: &http.Transport{MaxIdleConnsPerHost: connections}}

var privateNetwork = sync.OnceValue(rig.LoopbackUp)

// process is a child that ends with the benchmark.
type process struct{ *exec.Cmd }

func spawn(b *testing.B, program string, args ...string) *process {
	must.NoError(b, privateNetwork())
	p := &process{Cmd: rig.Command(context.Background(), program, args...)}
	log, err := os.CreateTemp(b.TempDir(), "log")
	must.NoError(b, err)
	defer log.Close()
	p.Stdout, p.Stderr = log, log
	must.NoError(b, p.Start())
	b.Cleanup(func() {
		p.end(syscall.SIGTERM)
		if text, _ := os.ReadFile(log.Name()); b.Failed() {
			b.Logf("%s:\n%s", p, text[max(0, len(text)-2000):])
		}
	})
	return p
}

func (p *process) end(signal syscall.Signal) {
	_ = p.Process.Signal(signal) // it may have ended already
	_ = p.Wait()
}

func (p *process) usage() rig.Usage { return rig.ReadUsage(p.Process.Pid) }

// cluster is some agents on loopback, of which the first answers requests.
type cluster struct {
	b       *testing.B
	servers []*process
	rpc     string
}

func writeFile(b *testing.B, content []byte) string {
	path := filepath.Join(b.TempDir(), "file.hcl")
	must.NoError(b, os.WriteFile(path, content, 0o600))
	return path
}

func startServers(b *testing.B, count int, heartbeatGrace string) *cluster {
	c := &cluster{b: b, rpc: rig.Host(0).RPCAddress(0)}
	for i := range count {
		config := []byte(rig.Host(0).ServerConfig(i, count, b.TempDir(), heartbeatGrace))
		c.servers = append(c.servers, spawn(b, berth, "agent", "-config", writeFile(b, config)))
	}
	c.until(func() bool { return c.try(http.MethodGet, "/v1/jobs", nil, nil) == nil })
	return c
}

// startPassive returns one server with nodes that only register, so that only it is measured.
func startPassive(b *testing.B, nodes int, edit func(int, *structs.Node)) *cluster {
	c := startServers(b, 1, "1h")
	var lines bytes.Buffer
	for i, node := range simnode.Generate(nodes) {
		edit(i, node)
		must.NoError(b, json.NewEncoder(&lines).Encode(node))
	}
	must.NoError(b, spawn(b, berth, "node", "simulate", "-servers", c.rpc, "-nodes", writeFile(b, lines.Bytes()), "-passive").Wait())
	return c
}

func (c *cluster) until(done func() bool) {
	for deadline := time.Now().Add(patience); !done(); time.Sleep(2 * time.Millisecond) {
		must.True(c.b, time.Now().Before(deadline), must.Sprint("timed out"))
	}
}

// try sends in and decodes into out, as JSON, unless they are nil.
func (c *cluster) try(method, path string, in, out any) error {
	var body bytes.Buffer
	if in != nil {
		must.NoError(c.b, json.NewEncoder(&body).Encode(in))
	}
	request, err := http.NewRequest(method, "http://127.0.0.1:4646"+path, &body)
	must.NoError(c.b, err)
	response, err := web.Do(request)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	switch {
	case response.StatusCode != http.StatusOK:
		text, _ := io.ReadAll(response.Body)
		return fmt.Errorf("%s %s: %s: %s", method, path, response.Status, text)
	case out != nil:
		return json.NewDecoder(response.Body).Decode(out)
	}
	_, err = io.Copy(io.Discard, response.Body)
	return err
}

func (c *cluster) call(method, path string, in, out any) {
	must.NoError(c.b, c.try(method, path, in, out))
}

// jobOf returns a service so small that 400 replicas fit on a simulated node.
func jobOf(id string, count int) *structs.Job {
	return &structs.Job{ID: id, Name: id, Type: structs.JobTypeService, TaskGroups: []*structs.TaskGroup{{
		Name: "app", Count: &count,
		Tasks: []*structs.Task{{
			Name: "app", Driver: "raw_exec", Config: map[string]any{"command": "/bin/sleep", "args": []string{"3600"}},
			Resources: &structs.Resources{CPU: 50, MemoryMB: 64},
		}},
	}}}
}

func jobsOf(allocs, each int) (jobs []*structs.Job) {
	for i := range allocs / each {
		jobs = append(jobs, jobOf(fmt.Sprint("job-", i), each))
	}
	return jobs
}

func (c *cluster) submit(jobs ...*structs.Job) {
	var submitting sync.WaitGroup
	failures := make([]error, connections)
	for first := range connections {
		submitting.Go(func() {
			for i := first; i < len(jobs) && failures[first] == nil; i += connections {
				failures[first] = c.try(http.MethodPut, "/v1/jobs", map[string]*structs.Job{"Job": jobs[i]}, nil)
			}
		})
	}
	submitting.Wait()
	must.NoError(c.b, errors.Join(failures...))
}

func placed(counts structs.TaskGroupSummary) int  { return counts.Starting + counts.Running }
func running(counts structs.TaskGroupSummary) int { return counts.Running }

// await returns once each job's summary shows all its replicas.
func (c *cluster) await(counted func(structs.TaskGroupSummary) int, jobs ...*structs.Job) {
	for _, job := range jobs {
		var summary structs.JobSummary
		c.until(func() bool {
			path := fmt.Sprintf("/v1/job/%s/summary?wait=5s&index=%d", job.ID, summary.ModifyIndex)
			return c.try(http.MethodGet, path, nil, &summary) == nil && counted(summary.Summary["app"]) == *job.TaskGroups[0].Count
		})
	}
}

// run returns the seconds from the first request until every replica is counted.
func (c *cluster) run(counted func(structs.TaskGroupSummary) int, jobs ...*structs.Job) float64 {
	return seconds(func() {
		c.submit(jobs...)
		c.await(counted, jobs...)
	})
}

func seconds(work func()) float64 {
	start := time.Now()
	work()
	return time.Since(start).Seconds()
}

// report replaces ns/op, which would include the set-up.
func report(b *testing.B, figures map[string]float64) {
	b.ReportMetric(0, "ns/op")
	for unit, value := range figures {
		b.ReportMetric(value, unit)
	}
}
