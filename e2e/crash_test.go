package e2e

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/hashicorp/nomad/api"
	"github.com/shoenig/test/must"

	"github.com/berth-scheduler/berth/internal/testenv"
)

const mappedPort = "network {\nmode = \"bridge\"\nport \"http\" { to = 8080 }\n}\n"

// crashSite is a client that gets killed, and a server that looks on.
type crashSite struct {
	t              *testing.T
	server, client *agent
	// witness runs throughout, and counts in its log.
	witness *api.Allocation
	// baseline is what the host holds for the witness alone.
	baseline []string
}

func newCrashSite(t *testing.T) *crashSite {
	c := newCluster(t, 1, 1)
	s := &crashSite{t: t, server: c.servers[0], client: c.clients[0]}
	must.NoError(t, os.Mkdir(s.client.path("gates"), 0o755))
	// A script stops at `gate NAME` if the test has armed that gate, and ends there if the test says so.
	writeFile(t, s.client.path("gate.sh"), fmt.Sprintf(`gate() {
		g=%s/$1
		[ -e $g.armed ] && mv $g.armed $g.reached || return 0
		while [ -e $g.reached ]; do sleep 0.02; done
		[ ! -e $g.fatal ] || exit 1
	}`, s.client.path("gates")))
	for _, name := range []string{"bridge", "host-local", "firewall", "portmap"} {
		writeFile(t, s.client.path("plugins", name), fmt.Sprintf(`#!/bin/sh
			. %s
			config=$(cat)
			gate before-%[2]s-$CNI_COMMAND
			result=$(printf %%s "$config" | %[3]s); code=$?
			gate after-%[2]s-$CNI_COMMAND
			printf %%s "$result"; exit $code`, s.client.path("gate.sh"), name, filepath.Join(testenv.CNIPlugins(t), name)))
	}
	c.start()
	return s
}

// clear precedes the cluster's own clean-up, which waits for every script to end
// and takes any lease or link for a leak.
func (s *crashSite) clear() {
	must.NoError(s.t, errors.Join(os.RemoveAll(s.client.path("gates")), os.RemoveAll(strangersLease)))
	s.client.try("ip", "link", "delete", "vethstranger")
}

func (s *crashSite) withWitness() *crashSite {
	s.server.submit(job{name: "witness", group: mappedPort,
		script: `n=0; (` + serveWeb("Witness") + ` >/dev/null) & while :; do n=$((n+1)); echo $$ $n; sleep 0.2; done`})
	s.witness = s.server.await("witness", "running", 1)[0]
	answers(s.t, hostPort(s.witness), "Witness")
	s.baseline = s.held()
	return s
}

// held is holdings without the state of links, which settles by itself.
func (s *crashSite) held() []string {
	found := s.client.holdings()
	for i, holding := range found {
		if strings.HasPrefix(holding, "link ") {
			found[i], _, _ = strings.Cut(holding, "<")
		}
	}
	slices.Sort(found)
	return found
}

func (s *crashSite) count(kind string) int {
	return len(slices.DeleteFunc(s.held(), func(holding string) bool { return !strings.HasPrefix(holding, kind+" ") }))
}

func (s *crashSite) awaitAttached(allocs int) {
	s.t.Helper()
	eventuallyShows(s.t, fmt.Sprint([]int{allocs, allocs, allocs}), func() string {
		return fmt.Sprint([]int{s.count("lease"), s.count("namespace"), s.count("link")})
	})
}

func (s *crashSite) awaitBaseline() {
	s.t.Helper()
	eventually(s.t, func() error {
		if held := s.held(); !slices.Equal(held, s.baseline) {
			return fmt.Errorf("the host holds:\n%s\ninstead of:\n%s", strings.Join(held, "\n"), strings.Join(s.baseline, "\n"))
		}
		return nil
	})
}

func (s *crashSite) gatePath(name, state string) string {
	return s.client.path("gates", name+"."+state)
}

func (s *crashSite) arm(gate string) { writeFile(s.t, s.gatePath(gate, "armed"), "") }

func (s *crashSite) awaitGate(gate string) {
	s.t.Helper()
	eventually(s.t, func() error {
		_, err := os.Stat(s.gatePath(gate, "reached"))
		return err
	})
}

func (s *crashSite) open(gate string) { must.NoError(s.t, os.Remove(s.gatePath(gate, "reached"))) }

// crashAt kills the client while a script waits at a gate. The script is still
// there when the next agent starts, and then goes on or, if fatal is set, dies.
func (s *crashSite) crashAt(gate string, fatal bool) {
	s.t.Helper()
	s.t.Log("killing the client at", gate)
	s.awaitGate(gate)
	s.client.kill()
	if fatal {
		writeFile(s.t, s.gatePath(gate, "fatal"), "")
	}
	s.client.start()
	s.open(gate)
}

// logOf reads from the disk, so it works while the agent is dead.
func (s *crashSite) logOf(alloc *api.Allocation, task string) string {
	text, _ := os.ReadFile(s.client.path("data", "alloc", alloc.ID, "alloc", "logs", task+".stdout.0"))
	return string(text)
}

// mustBeUndisturbed checks that one process has written the witness's whole log, and still writes.
func (s *crashSite) mustBeUndisturbed() {
	s.t.Helper()
	soFar := s.logOf(s.witness, "t")
	pid := strings.Fields(soFar)[0]
	next := fmt.Sprintf("%s %d\n", pid, strings.Count(soFar, "\n")+2)
	s.server.shows(next, "alloc", "logs", s.witness.ID)
	n := 0
	for line := range strings.Lines(s.logOf(s.witness, "t")) {
		n++
		must.Eq(s.t, fmt.Sprintf("%s %d\n", pid, n), line)
	}
	now := s.server.await("witness", "running", 1)[0]
	must.Eq(s.t, s.witness.ID, now.ID)
	must.Zero(s.t, now.TaskStates["t"].Restarts)
	answers(s.t, hostPort(s.witness), "Witness")
}

func TestClientKilledAroundEachPlugin(t *testing.T) {
	if isolated(t) {
		crashAroundPlugins(t, false)
	}
}

func TestClientKilledTogetherWithEachPlugin(t *testing.T) {
	if isolated(t) {
		crashAroundPlugins(t, true)
	}
}

func crashAroundPlugins(t *testing.T, fatal bool) {
	s := newCrashSite(t).withWitness()
	defer s.clear()
	writeFile(t, s.client.path("cni", "gated.conflist"), `{"cniVersion": "1.0.0", "name": "gated", "plugins": [
		{"type": "bridge", "bridge": "br-gated", "isDefaultGateway": true, "ipMasq": true, "ipam": {"type": "host-local", "subnet": "10.89.0.0/24"}},
		{"type": "firewall", "backend": "iptables"}, {"type": "portmap", "capabilities": {"portMappings": true}}]}`)
	// Only an agent's first allocation on the bridge is attached by the plugins.
	s.client.kill()
	s.client.start()
	s.client.awaitNetwork("gated")
	for _, step := range [][2]string{
		{"bridge", "bridge"}, {"host-local", "bridge"},
		{"bridge", "cni/gated"}, {"host-local", "cni/gated"}, {"firewall", "cni/gated"}, {"portmap", "cni/gated"},
	} {
		plugin, network := step[0], strings.Replace(mappedPort, "bridge", step[1], 1)
		for _, side := range []string{"before", "after"} {
			gate := side + "-" + plugin
			name := gate + "-" + filepath.Base(step[1])
			s.arm(gate + "-ADD")
			s.server.submit(job{name: name, group: network + neverAgain, script: "echo started; " + serveWeb("Hello")})
			s.crashAt(gate+"-ADD", fatal)
			alloc := s.server.await(name, "running", 1)[0]
			answers(t, hostPort(alloc), alloc.NetworkStatus.Address+":8080")
			s.awaitAttached(2)

			if step[1] == "bridge" { // which the client leaves without a plugin
				s.server.stop(name)
				s.awaitBaseline()
				s.client.kill()
				s.client.start()
			} else {
				s.arm(gate + "-DEL")
				s.server.stop(name)
				s.crashAt(gate+"-DEL", fatal)
			}
			s.awaitBaseline()
			must.Len(t, 1, s.server.allocs(name))
			must.Eq(t, 1, strings.Count(s.logOf(alloc, "t"), "started\n"))
		}
	}
	s.mustBeUndisturbed()
}

// gatedTask says its ID once, and runs a script that can wait at gates.
func (s *crashSite) gatedTask(hook, script string) string {
	return fmt.Sprintf(`task %q {
	  driver = "raw_exec"
	  lifecycle { hook = %[1]q }
	  config {
	    command = "/bin/sh"
	    args    = ["-c", %q]
	  }
	}
	`, hook, s.gated(script))
}

func (s *crashSite) gated(script string) string {
	return ". " + s.client.path("gate.sh") + "; echo $$; " + script
}

func exitCodes(state *api.TaskState) (codes []int) {
	for _, event := range state.Events {
		if event.Type == api.TaskTerminated {
			codes = append(codes, event.ExitCode)
		}
	}
	return codes
}

func TestClientKilledAtEachStepOfItsTasks(t *testing.T) {
	if !isolated(t) {
		return
	}
	s := newCrashSite(t).withWitness()
	defer s.clear()
	for _, gate := range []string{"prestart", "main", "signalled", "poststop", "batch"} {
		s.arm(gate)
	}
	// The default kill_timeout could end the task while the agent restarts.
	steps := strings.Replace(job{
		name:   "steps",
		group:  mappedPort + neverAgain + "\n" + s.gatedTask("prestart", "gate prestart; echo $$") + s.gatedTask("poststop", "gate poststop; echo $$"),
		script: s.gated(`trap 'gate signalled; echo $$; exit 7' INT; gate main; while :; do sleep 0.05; done`),
	}.String(), `task "t" {`, "task \"t\" {\nkill_timeout = \"30s\"", 1)
	s.server.berth("job", "run", "-detach", writeFile(t, s.client.path("steps.hcl"), steps))
	s.crashAt("prestart", false)
	s.crashAt("main", false)
	s.awaitAttached(2)
	s.server.berth("job", "stop", "-detach", "-yes", "steps")
	s.crashAt("signalled", false)
	s.crashAt("poststop", false)
	alloc := s.server.await("steps", "complete", 1)[0]
	for task, code := range map[string]int{"prestart": 0, "t": 7, "poststop": 0} {
		pids := strings.Fields(s.logOf(alloc, task))
		must.Eq(t, []string{pids[0], pids[0]}, pids)
		must.Eq(t, []int{code}, exitCodes(alloc.TaskStates[task]))
	}
	s.awaitBaseline()

	// This one ends while there is no agent.
	s.server.submit(job{name: "batch", kind: "batch", group: mappedPort + neverAgain, script: s.gated("gate batch; echo last words; exit 9")})
	s.awaitGate("batch")
	s.client.kill()
	s.open("batch")
	eventuallyShows(t, fmt.Sprint([]string{s.witness.ID}), func() string { return fmt.Sprint(s.client.tasks()) })
	s.client.start()
	alloc = s.server.await("batch", "failed", 1)[0]
	must.Eq(t, []int{9}, exitCodes(alloc.TaskStates["t"]))
	s.server.shows("last words", "alloc", "logs", alloc.ID)
	s.awaitBaseline()
	s.mustBeUndisturbed()
}

// reboot takes from the client's host all that is not on its disk.
func (s *crashSite) reboot() {
	s.t.Helper()
	s.client.kill()
	eventually(s.t, func() error {
		// The supervisor and its tasks have the agent's data directory in their environment, and the name server as its argument.
		environments, _ := filepath.Glob("/proc/[0-9]*/environ") // the pattern is valid
		for _, marker := range []string{"BERTH_SUPERVISOR_DIR=", "NOMAD_ALLOC_DIR=", "berth-dns\x00"} {
			for _, path := range environments {
				environment, _ := os.ReadFile(path)
				arguments, _ := os.ReadFile(filepath.Join(filepath.Dir(path), "cmdline"))
				if strings.Contains(string(environment)+string(arguments), marker+s.client.path("data")+"/") {
					pid, _ := strconv.Atoi(filepath.Base(filepath.Dir(path)))
					_ = syscall.Kill(pid, syscall.SIGKILL) // it may have ended by itself
					return fmt.Errorf("process %d still runs", pid)
				}
			}
		}
		return nil
	})
	namespaces, err := filepath.Glob(s.client.path("data", "client", "network", "allocs", "*", "netns"))
	must.NoError(s.t, err)
	for _, path := range namespaces {
		must.NoError(s.t, syscall.Unmount(path, 0))
	}
	s.client.succeed("sh", "-ec", "ip link delete br-small; nft flush ruleset")
	eventuallyShows(s.t, "[0 0 0]", func() string { return fmt.Sprint([]int{s.count("namespace"), s.count("link"), s.count("rule")}) })
}

const (
	smallPoolLeases = "/var/lib/cni/networks/small"
	strangersLease  = smallPoolLeases + "/10.88.0.4"
)

// addSmallPool defines a network with five addresses, of which a stranger holds one.
func (s *crashSite) addSmallPool() {
	must.NoError(s.t, os.MkdirAll(smallPoolLeases, 0o755))
	writeFile(s.t, strangersLease, "stranger\r\neth0")
	s.client.addNetwork("small", "10.88.0.0/29")
	s.client.awaitNetwork("small")
}

// awaitLeases waits until the small pool's leases are the stranger's and those of a job's running allocations.
func (s *crashSite) awaitLeases(jobID string, count int, restarts uint64) {
	s.t.Helper()
	eventually(s.t, func() error {
		want, got := []string{"10.88.0.4 stranger"}, []string{}
		for _, alloc := range s.server.await(jobID, "running", count) {
			if state := alloc.TaskStates["t"]; state.Restarts != restarts {
				return fmt.Errorf("%s has restarted %d times, not %d", alloc.Name, state.Restarts, restarts)
			}
			if alloc.NetworkStatus == nil { // it has gone back to pending since it was listed
				return fmt.Errorf("%s has no network", alloc.Name)
			}
			want = append(want, alloc.NetworkStatus.Address+" "+alloc.ID)
		}
		leases, _ := filepath.Glob(smallPoolLeases + "/10.*") // the pattern is valid
		for _, path := range leases {
			content, _ := os.ReadFile(path) // leases come and go
			holder, _, _ := strings.Cut(string(content), "\r")
			got = append(got, filepath.Base(path)+" "+holder)
		}
		slices.Sort(want)
		if !slices.Equal(want, got) || s.count("namespace") != count || s.count("link") != count {
			return fmt.Errorf("the leases are %q, not %q, beside:\n%s", got, want, strings.Join(s.held(), "\n"))
		}
		return nil
	})
}

func TestRebootsNeverDrainASmallPool(t *testing.T) {
	if !isolated(t) {
		return
	}
	s := newCrashSite(t)
	defer s.clear()
	s.addSmallPool()
	s.server.submit(job{name: "full", count: 4, group: onNetwork("cni/small") + "\nrestart {\nattempts = 10\ndelay = \"10ms\"\n}"})
	s.awaitLeases("full", 4, 0)
	for round, count := range []int{4, 4, 4, 2} {
		s.reboot()
		s.server.berth("job", "scale", "-detach", "full", strconv.Itoa(count))
		s.client.start()
		s.awaitLeases("full", count, uint64(round+1))
	}
}

func TestWhatHasNoRecordIsReclaimed(t *testing.T) {
	if !isolated(t) {
		return
	}
	s := newCrashSite(t)
	defer s.clear()
	s.addSmallPool()
	s.client.succeed("ip", "link", "add", "vethstranger", "type", "veth", "peer", "name", "stranger")
	foreign := s.client.path("data", "alloc", "0b6e6a3c-5f0e-4c55-9d52-8f1f0e6f4a11", "alloc", "logs")
	must.NoError(t, os.MkdirAll(foreign, 0o755))
	s.withWitness()

	s.server.submit(job{name: "bridged", group: mappedPort})
	s.server.submit(job{name: "pooled", group: onNetwork("cni/small")})
	s.server.submit(job{name: "wanted", group: mappedPort, script: "echo $$; " + serveWeb("Hello")})
	lost := slices.Concat(s.server.await("bridged", "running", 1), s.server.await("pooled", "running", 1), s.server.await("wanted", "running", 1))
	wanted := lost[2]
	answers(t, hostPort(wanted), "Hello")
	firstPID := strings.Fields(s.logOf(wanted, "t"))[0]
	s.client.kill()
	for _, alloc := range lost {
		must.NoError(t, os.Remove(s.client.path("data", "client", "allocations", alloc.ID+".json")))
	}
	s.server.berth("job", "stop", "-detach", "-yes", "-purge", "bridged", "pooled")
	s.client.start()

	// What the servers still want starts again, and only once its old self is gone.
	eventually(t, func() error {
		if log := s.logOf(wanted, "t"); strings.Count(log, "Listening on") < 2 {
			return fmt.Errorf("its log is %q", log)
		}
		return nil
	})
	must.DirNotExists(t, "/proc/"+firstPID)
	answers(t, hostPort(wanted), "Hello")
	s.server.stop("wanted")
	s.awaitBaseline()
	must.Eq(t, []string{s.witness.ID}, s.client.tasks())
	eventuallyShows(t, "[1 true true]", func() string {
		runs, _ := os.ReadDir(s.client.path("data", "client", "supervisor", "runs"))
		_, errBridged := os.Stat(s.client.path("data", "alloc", lost[0].ID))
		_, errPooled := os.Stat(s.client.path("data", "alloc", lost[1].ID))
		return fmt.Sprint([]any{len(runs), errBridged == nil, errPooled == nil})
	})
	must.DirExists(t, foreign)
	s.mustBeUndisturbed()
}
