//go:build linux

package bench

import (
	"errors"
	"flag"
	"fmt"
	"io/fs"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/shoenig/test/must"

	"github.com/berth-scheduler/berth/bench/internal/rig"
	"github.com/berth-scheduler/berth/internal/api"
	apiclient "github.com/berth-scheduler/berth/internal/api/client"
	"github.com/berth-scheduler/berth/internal/testenv"
)

var churnFor = flag.Duration("churn", 0, "how long BenchmarkChurn runs; without it, it is skipped")

const (
	roundPeriod    = time.Second
	roundsToSample = 5
	simulatedNodes = 20
)

// What is finished goes within seconds, so that whatever still grows is a leak.
const churnServer = `
data_dir     = %q
log_level    = "warn"
enable_debug = true
server {
  enabled                 = true
  job_gc_interval         = "5s"
  job_gc_threshold        = "10s"
  eval_gc_threshold       = "10s"
  batch_eval_gc_threshold = "10s"
  raft_snapshot_interval  = "10s"
  raft_snapshot_threshold = 512
  raft_trailing_logs      = 512
}`

const churnClient = `
data_dir     = %q
datacenter   = "real"
log_level    = "warn"
enable_debug = true
ports { http = 4656 }
client {
  enabled           = true
  servers           = ["127.0.0.1:4647"]
  network_interface = "lo"
  cni_path          = %q
  cpu_total_compute = 100000
  gc_max_allocs     = 10
}
plugin "raw_exec" {
  config { enabled = true }
}`

// BenchmarkChurn fails unless what a server, a client and its supervisor hold
// levels off under steady work. Run it with `make churn`.
func BenchmarkChurn(b *testing.B) {
	if *churnFor == 0 {
		b.Skip("run `make churn`")
	}
	testenv.Root(b)
	serverDir, clientDir := b.TempDir(), b.TempDir()
	server := spawn(b, berth, "agent", "-config", writeFile(b, fmt.Appendf(nil, churnServer, serverDir)))
	client := spawn(b, berth, "agent", "-config", writeFile(b, fmt.Appendf(nil, churnClient, clientDir, testenv.CNIPlugins(b))))
	spawn(b, berth, "node", "simulate", "-servers", "127.0.0.1:4647", "-count", fmt.Sprint(simulatedNodes))
	work := startChurn(b)
	work.round(0) // which starts the supervisor
	gauges := slices.Concat(
		agentGauges(b, "server", server, 4646, serverDir), agentGauges(b, "client", client, 4656, clientDir), supervisorGauges(b, client))
	defer work.stop("real") // or its task would outlive the agent

	rounds, start := 0, time.Now()
	for tick := time.Tick(roundPeriod); time.Since(start) < *churnFor; <-tick {
		rounds++
		work.round(rounds)
		if rounds%roundsToSample == 0 {
			for _, gauge := range gauges {
				gauge.samples = append(gauge.samples, gauge.read())
			}
		}
	}
	figures := map[string]float64{"rounds": float64(rounds)}
	for _, gauge := range gauges {
		figures[gauge.name] = gauge.judge(b)
	}
	figures["%-of-a-core"] = 100 * (server.usage().CPU + client.usage().CPU) / time.Since(start).Seconds()
	report(b, figures)
}

// gauge is something that must level off.
type gauge struct {
	name    string
	slack   float64 // how far it may rise, beside the share that all are allowed
	read    func() float64
	samples []float64
}

// judge compares the last third of the run with the one before, and returns its
// median. The first third fills what is bounded, such as the events that a server keeps.
func (g *gauge) judge(b *testing.B) float64 {
	const parts, allowedShare = 6, 0.05
	count := len(g.samples)
	must.GreaterEq(b, parts, count, must.Sprint("the run is too short"))
	fmt.Printf("%-24s", g.name) // a benchmark's log is cut after ten lines
	for part := range parts {
		fmt.Printf(" %8.1f", rig.Median(g.samples[part*count/parts:(part+1)*count/parts]))
	}
	fmt.Println()
	before, after := rig.Median(g.samples[count/3:2*count/3]), rig.Median(g.samples[2*count/3:])
	if after > before*(1+allowedShare)+g.slack {
		b.Errorf("%s does not level off: it went from %.1f to %.1f", g.name, before, after)
	}
	return after
}

func agentGauges(b *testing.B, role string, agent *process, port int, dataDir string) []*gauge {
	client := apiclient.Client{Address: fmt.Sprint("http://127.0.0.1:", port), HTTP: web}
	metric := func(name string) float64 {
		var metrics api.Metrics
		_, err := client.Get(b.Context(), "metrics", nil, &metrics)
		must.NoError(b, err)
		i := slices.IndexFunc(metrics.Gauges, func(gauge api.Gauge) bool { return gauge.Name == name })
		must.NonNegative(b, i, must.Sprint("there is no metric ", name))
		return metrics.Gauges[i].Value
	}
	liveHeap := func() float64 {
		collected, err := web.Head(client.Address + "/debug/pprof/heap?gc=1")
		must.NoError(b, err)
		collected.Body.Close()
		must.Eq(b, http.StatusOK, collected.StatusCode)
		return metric("go_memstats_heap_alloc_bytes") / (1 << 20)
	}
	return []*gauge{
		{name: role + "-heap-MiB", slack: 0.25, read: liveHeap},
		{name: role + "-goroutines", slack: 3, read: func() float64 { return metric("go_goroutines") }},
		{name: role + "-descriptors", slack: 3, read: func() float64 { return agent.descriptors(b) }},
		{name: role + "-disk-MiB", slack: 0.25, read: func() float64 { return diskMiB(b, dataDir) }},
	}
}

// supervisorGauges also ends the supervisor, which outlives its agent, after the run.
func supervisorGauges(b *testing.B, agent *process) []*gauge {
	supervisor := agent.child(b, "berth-supervisor")
	b.Cleanup(func() { _ = supervisor.Process.Kill() }) // it may have ended already
	return []*gauge{
		{name: "supervisor-memory-MiB", slack: 1, read: func() float64 { return supervisor.usage().AnonRSS / (1 << 20) }},
		{name: "supervisor-descriptors", slack: 3, read: func() float64 { return supervisor.descriptors(b) }},
	}
}

// child finds the child process that was started under a name.
func (p *process) child(b *testing.B, name string) *process {
	commands, err := filepath.Glob("/proc/[0-9]*/cmdline")
	must.NoError(b, err)
	for _, path := range commands {
		command, _ := os.ReadFile(path) // any other process may end meanwhile
		status, _ := os.ReadFile(filepath.Join(filepath.Dir(path), "status"))
		if strings.HasPrefix(string(command), name) && strings.Contains(string(status), fmt.Sprintf("\nPPid:\t%d\n", p.Process.Pid)) {
			pid, err := strconv.Atoi(filepath.Base(filepath.Dir(path)))
			must.NoError(b, err)
			found, err := os.FindProcess(pid)
			must.NoError(b, err)
			return &process{&exec.Cmd{Process: found}}
		}
	}
	b.Fatalf("%s has no child %s", p, name)
	return nil
}

func (p *process) descriptors(b *testing.B) float64 {
	open, err := os.ReadDir(fmt.Sprintf("/proc/%d/fd", p.Process.Pid))
	must.NoError(b, err)
	return float64(len(open))
}

// diskMiB rounds each entry up to a block, so that empty files and directories count too.
func diskMiB(b *testing.B, dir string) float64 {
	const block = 4096
	var blocks int64
	must.NoError(b, filepath.WalkDir(dir, func(_ string, entry fs.DirEntry, err error) error {
		var info fs.FileInfo
		if err == nil {
			info, err = entry.Info()
		}
		if err == nil {
			blocks += info.Size()/block + 1
		}
		if errors.Is(err, fs.ErrNotExist) {
			return nil
		}
		return err
	}))
	return float64(blocks*block) / (1 << 20)
}
