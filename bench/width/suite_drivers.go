//go:build linux

package main

import (
	"bytes"
	"cmp"
	"crypto/sha256"
	"fmt"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/berth-scheduler/berth/bench/internal/rig"
)

const (
	busybox       = "/bin/busybox" // a static one
	artifactBytes = 1 << 20
)

// driverSuite starts and stops more and more tasks that need more of a real client than a process.
var driverSuite = suite{
	name: "drivers", small: 2, unit: "tasks at once", traits: alone,
	build: func(b *bench) {
		b.must(rig.ClearNetwork(b.ctx))
		configs := []string{fmt.Sprintf("client { cni_path = %q }", cmp.Or(os.Getenv("CNI_PATH"), "/opt/cni/bin:/usr/lib/cni"))}
		if b.System.Name == rig.Nomad { // by default it copies /usr for each task
			configs = append(configs, fmt.Sprintf("client {\nchroot_env {\n%q = %[1]q\n}\n}", busybox))
		}
		b.must(b.StartClient(b.ctx, configs...))
	},
	clear: stopAll,
	rows: []row{
		{"client/exec-start", linear | few, startAll(execJob)},
		{"client/exec-stop", linear | few, stopAllOf(execJob)},
		{"client/bridge-start", linear | few, startAll(bridgeJob)},
		{"client/bridge-stop", linear | few, func(b *bench) {
			job := bridgeJob(b)
			b.submit(rig.Running, job)
			b.time(func() {
				b.stopped(job) // is reported before the networks are gone
				b.until("the allocations' interfaces to go", func() bool {
					links, err := net.Interfaces()
					return err == nil && !slices.ContainsFunc(links, func(link net.Interface) bool { return strings.HasPrefix(link.Name, "veth") })
				})
			})
		}},
		{"client/artifacts", linear | few, fetchArtifacts},
		{"client/checks-to-healthy", linear | few, func(b *bench) {
			job := b.newJob(b.size)
			job.Task = object{"Config": object{"command": busybox, "args": []string{"httpd", "-f", "-p", "${NOMAD_PORT_http}"}}}
			check := object{"Name": "open", "Type": "tcp", "Interval": time.Second, "Timeout": time.Second}
			job.Group = object{
				"Networks": []object{{"DynamicPorts": []object{{"Label": "http"}}}},
				"Services": []object{{"Name": b.name(), "Provider": "nomad", "PortLabel": "http", "Checks": []object{check}}},
				"Update":   object{"MaxParallel": b.size, "HealthCheck": "checks", "MinHealthyTime": 1},
			}
			b.time(func() {
				b.put("jobs", job.Request())
				b.deployed(job, 0, job.Count)
			})
			b.stopped(job)
		}},
		{"client/signal", 0, func(b *bench) {
			if b.round == 0 { // a shell acts on a signal at once while it waits for a job
				job := b.script("trap 'echo >>local/started' USR1; sleep 3600 & echo >>local/started; while :; do wait; done")
				b.keep(rig.Running, job)
				b.keys["allocations"] = keysOf(b.live(job.ID))
			}
			id := b.keys["allocations"][0]
			b.started(id, b.round+1)
			b.Settle(b.ctx, 200*time.Millisecond) // the last signal's event is still being saved
			b.time(func() {
				b.put("client/allocation/"+id+"/signal", object{"Task": "app", "Signal": "SIGUSR1"})
				b.started(id, b.round+2)
			})
		}},
	},
}

// dockerSuite does the same with containers of an image that the node has.
var dockerSuite = suite{
	name: "docker", small: 1, unit: "containers at once", traits: alone,
	build: func(b *bench) {
		b.must(rig.ClearNetwork(b.ctx))
		b.must(b.StartDocker(b.ctx, busybox))
		b.must(b.StartClient(b.ctx, fmt.Sprintf("plugin \"docker\" {\nconfig {\nendpoint = %q\ngc { image = false }\n}\n}", rig.DockerHost)))
		job := dockerJob(b) // waits for the driver
		b.submit(rig.Running, job)
		b.stopped(job)
	},
	rows: []row{
		{"client/start", linear | few, startAll(dockerJob)},
		{"client/stop", linear | few, stopAllOf(dockerJob)},
	},
}

func startAll(newJob func(*bench) rig.Job) func(*bench) {
	return func(b *bench) {
		job := newJob(b)
		b.time(func() { b.submit(rig.Running, job) })
		b.stopped(job)
	}
}

func stopAllOf(newJob func(*bench) rig.Job) func(*bench) {
	return func(b *bench) {
		job := newJob(b)
		b.submit(rig.Running, job)
		b.time(func() { b.stopped(job) })
	}
}

// isolatedJob sends SIGKILL, since the first process of a namespace ignores the signals that it does not handle.
func isolatedJob(b *bench, driver string, config object) rig.Job {
	job := b.newJob(b.size)
	job.CPU = 2000 // Nomad scales it by the node's total, and runc refuses a smaller share
	job.MemoryMB = 64
	config["args"] = []string{"sleep", "3600"}
	job.Task = object{"Driver": driver, "Config": config, "KillSignal": "SIGKILL"}
	return job
}

func execJob(b *bench) rig.Job { return isolatedJob(b, "exec", object{"command": busybox}) }

func dockerJob(b *bench) rig.Job {
	return isolatedJob(b, "docker", object{"image": rig.Image, "command": "/busybox"})
}

func bridgeJob(b *bench) rig.Job {
	job := b.newJob(b.size)
	job.Group = object{"Networks": []object{{"Mode": "bridge", "DynamicPorts": []object{{"Label": "http", "To": 80}}}}}
	return job
}

func fetchArtifacts(b *bench) {
	content := []byte(strings.Repeat(b.name(), artifactBytes)[:artifactBytes])
	source := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		http.ServeContent(w, r, "", time.Time{}, bytes.NewReader(content))
	}))
	defer source.Close()
	job := b.newJob(b.size)
	job.Task = object{"Artifacts": []object{{
		"GetterSource": source.URL + "/data", "RelativeDest": "local/",
		"GetterOptions": object{"checksum": fmt.Sprintf("sha256:%x", sha256.Sum256(content))},
	}}}
	b.time(func() { b.submit(rig.Running, job) })
	for _, alloc := range b.live(job.ID) {
		fetched, err := os.ReadFile(b.local(alloc.ID, "data"))
		b.must(err)
		b.check(bytes.Equal(fetched, content), "the artifact differs")
	}
	b.stopped(job)
}
