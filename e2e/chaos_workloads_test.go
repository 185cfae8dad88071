package e2e

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/hashicorp/nomad/api"
	"github.com/shoenig/test/must"

	"github.com/berth-scheduler/berth/internal/testenv"
)

// pooledAddresses is what the pool has besides an address for each client's steady allocation.
// None is to spare, so replacements must wait for releases.
const pooledAddresses = 4

// steadyJobs are never changed, and have an allocation on each client.
// The others' allocations are replaced every few seconds, which would hide a repair that failed.
var steadyJobs = []string{"steady-bridged", "steady-leased", "steady-pooled"}

func isSteady(job string) bool { return slices.Contains(steadyJobs, job) }

func (c *chaos) poolSize() int { return pooledAddresses + len(c.clients) }

var chaosVolumes = []string{"left", "right"}

// addLeasedNetwork defines cni/leased, on which a node has five addresses.
func (a *agent) addLeasedNetwork() {
	writeFile(a.t, a.path("cni", "leased.conflist"), fmt.Sprintf(`{"cniVersion": "1.0.0", "name": "leased", "plugins": [
		{"type": "bridge", "bridge": "br-leased", "isGateway": true, "ipMasq": true,
		 "ipam": {"type": "host-local", "dataDir": %q, "routes": [{"dst": "0.0.0.0/0"}], "ranges": [[{"subnet": "10.88.0.0/29"}]]}}]}`, a.path("leases")))
}

// workloads are jobs on every kind of resource. Each task locks a file that is
// named after what it holds, and reports a clash if another task has that lock.
type workloads struct {
	*chaos
	locks string
	jobs  []*api.Job // at their largest count
}

func (c *chaos) newWorkloads() *workloads {
	testenv.Program(c.t, "flock")
	const (
		atOnce  = "update { max_parallel = 0 }\n"
		rolling = "update { max_parallel = 2 }\n"
		retries = `
			restart { delay = "1s" }
			reschedule {
			  delay          = "5s"
			  delay_function = "constant"
			  unlimited      = true
			}`
		steady = `
			constraint { distinct_hosts = true }
			disconnect {
			  lost_after = "1h"
			  replace    = false
			}
			` + atOnce
		nodeAddress = "${node.unique.name}-$NOMAD_ALLOC_IP"
	)
	w := &workloads{chaos: c, locks: c.t.TempDir()}
	add := func(name string, count int, held, group string) {
		script := w.holdScript(held)
		if strings.Contains(group, "network {") {
			listen := fmt.Sprintf("NOMAD_ALLOC_ADDR_http=:$(printenv NOMAD_PORT_http || echo %d) ", chaosPort)
			script = strings.Replace(script, holdOn, announce+listen+serveWeb("$NOMAD_ALLOC_ID"), 1)
		}
		parsed, err := c.leader().api.Jobs().ParseHCL(job{name: name, count: count, group: group + retries, script: script}.String(), true)
		must.NoError(c.t, err)
		w.jobs = append(w.jobs, parsed)
	}
	add("bridged", 3, nodeAddress, rolling+mappedPort)
	add("leased", 4, nodeAddress, atOnce+onNetwork("cni/leased"))
	add("pooled", pooledAddresses, "$NOMAD_ALLOC_IP", atOnce+onBackend(""))
	add("static", len(c.clients), "${node.unique.name}-9090", atOnce+"network {\nmode = \"bridge\"\nport \"http\" { static = 9090 }\n}")
	add(steadyJobs[0], len(c.clients), nodeAddress, steady+mappedPort)
	add(steadyJobs[1], len(c.clients), nodeAddress, steady+onNetwork("cni/leased"))
	add(steadyJobs[2], len(c.clients), "$NOMAD_ALLOC_IP", steady+onBackend(""))
	for _, volume := range chaosVolumes {
		add(volume, 1, volume, atOnce+holding(volume, volume).group)
	}
	return w
}

const holdOn = "exec sleep 86400"

func (w *workloads) holdScript(held string) string {
	return fmt.Sprintf(`set -eu; cd %s; exec 9>%s; flock -n 9 || echo "$NOMAD_ALLOC_ID found %[2]s taken" >>clashes; %s`, w.locks, held, holdOn)
}

func (w *workloads) clashes() string {
	text, _ := os.ReadFile(filepath.Join(w.locks, "clashes"))
	return string(text)
}

// variant returns a job with another count. A new edition replaces its allocations.
func variant(of *api.Job, count, edition int) *api.Job {
	job, group, task := *of, *of.TaskGroups[0], *of.TaskGroups[0].Tasks[0]
	task.Env = map[string]string{"EDITION": fmt.Sprint(edition)}
	group.Count, group.Tasks = &count, []*api.Task{&task}
	job.TaskGroups = []*api.TaskGroup{&group}
	return &job
}

// churn keeps changing the jobs. Any change may fail.
func (w *workloads) churn() (stop func()) {
	random := w.random(1)
	changing := slices.DeleteFunc(slices.Clone(w.jobs), func(job *api.Job) bool { return isSteady(*job.ID) })
	return repeat(w.t, func() {
		ctx, cancel := context.WithTimeout(context.Background(), callPatience)
		defer cancel()
		write, query := new(api.WriteOptions).WithContext(ctx), new(api.QueryOptions).WithContext(ctx)
		through, job := pick(random, w.servers).api, pick(random, changing)
		switch count, edition := 1+random.IntN(*job.TaskGroups[0].Count), random.IntN(2); random.IntN(6) {
		case 0:
			_, _, _ = through.Jobs().Deregister(*job.ID, edition == 0, write)
		case 1:
			allocs, _, _ := through.Jobs().Allocations(*job.ID, false, query)
			for _, alloc := range allocs {
				if alloc.ClientStatus == api.AllocClientStatusRunning {
					_, _ = through.Allocations().Stop(&api.Allocation{ID: alloc.ID}, query)
					break
				}
			}
		default:
			_, _, _ = through.Jobs().Register(variant(job, count, edition), write)
		}
		time.Sleep(500 * time.Millisecond)
	})
}

// settle waits until every job runs at its largest count, which needs the whole
// pool, the static port of every node and both volumes.
func (w *workloads) settle() {
	w.t.Helper()
	for _, job := range w.jobs {
		eventually(w.t, func() error {
			_, _, err := w.leader().api.Jobs().Register(variant(job, *job.TaskGroups[0].Count, 0), nil)
			return err
		})
	}
	for _, job := range w.jobs {
		eventually(w.t, func() error {
			allocs, _, err := w.leader().api.Jobs().Allocations(*job.ID, true, nil)
			running, seen := 0, ""
			for _, alloc := range allocs {
				if alloc.DesiredStatus == api.AllocDesiredStatusRun {
					seen += fmt.Sprintf("\n%s on %s is %s: %s", alloc.ID, alloc.NodeName, alloc.ClientStatus, alloc.ClientDescription)
					if alloc.ClientStatus == api.AllocClientStatusRunning {
						running++
					}
				}
			}
			if err == nil && running != *job.TaskGroups[0].Count {
				explained, _ := w.leader().try(program("berth"), "job", "explain", *job.ID)
				return fmt.Errorf("%d replicas of %s run:%s\n%s", running, *job.ID, seen, explained)
			}
			return err
		})
	}
}
