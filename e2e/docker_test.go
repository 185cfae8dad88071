package e2e

import (
	"fmt"
	"os"
	"strings"
	"testing"

	"github.com/hashicorp/nomad/api"
	"github.com/shoenig/test/must"

	"github.com/berth-scheduler/berth/internal/feature"
	"github.com/berth-scheduler/berth/internal/testenv"
	"github.com/berth-scheduler/berth/internal/testenv/dockertest"
)

func (a *agent) runGroup(name string, blocks ...string) *api.Allocation {
	a.t.Helper()
	text := fmt.Sprintf("job %q {\ngroup \"g\" {\n%s\n}\n}", name, strings.Join(blocks, "\n"))
	a.berth("job", "run", "-detach", writeFile(a.t, a.path(name+".nomad.hcl"), text))
	return a.await(name, "running", 1)[0]
}

func TestContainersInEveryNetwork(t *testing.T) {
	if !isolated(t) {
		return
	}
	a := newAgent(newHost(t, 1), "-dev", "-bind", "0.0.0.0", "-insecure", "-network-interface", "eth0")
	daemon := a.withDocker("")
	a.addNetwork("back", "10.70.0.0/24")
	localhost(t).succeed("ip", "link", "add", "rack", "up", "type", "veth", "peer", "name", "eth1", "netns", "host1")
	localhost(t).succeed("ip", "address", "add", "10.71.0.1/24", "dev", "rack")
	a.configure("eni", "client {\neni {\nmanaged = true\ndevices = [\"eth1\"]\n}\n}")
	a.start().awaitNetwork("back")
	a.applyPools(pool{name: "rack", network: "eni", addresses: "10.71.0.10-10.71.0.20", more: `gateway = "10.71.0.1"`})

	const image = dockertest.Image
	published := a.runGroup("published", "network {\nport \"http\" { to = 8080 }\n}", containerTask("web", image, serveMark, `ports = ["http"]`))
	answers(t, hostPort(published), image)

	const fetch = "until wget -qO- http://127.0.0.1:8080; do sleep 0.2; done; exec sleep 600"
	fetcher := func(driver string) string {
		return fmt.Sprintf("task %[1]q {\ndriver = %[1]q\nkill_signal = \"SIGKILL\"\nconfig {\ncommand = \"busybox\"\nargs = [\"sh\", \"-c\", %[2]q]\n}\n}", driver, fetch)
	}
	for name, mode := range map[string]string{"bridged": "bridge", "attached": "cni/back", "wired": "eni", "alone": "none"} {
		network := fmt.Sprintf("network {\nmode = %q\n", mode)
		if mode == "bridge" {
			network += "hostname = \"shared\"\nport \"http\" { to = 8080 }\n"
		}
		alloc := a.runGroup(name, network+"}",
			containerTask("web", image, `echo "$(hostname) is $(hostname -i)"; `+serveMark, ""),
			fetcher("raw_exec"), fetcher("exec"))
		a.shows(image, "alloc", "logs", alloc.ID, "raw_exec")
		a.shows(image, "alloc", "logs", alloc.ID, "exec")
		switch mode {
		case "bridge":
			answers(t, hostPort(alloc), image)
			a.shows("shared is 172.26.64.", "alloc", "logs", alloc.ID, "web")
			// A container serves and logs before its node has saved that it runs, and exec and stats go by that.
			eventually(t, func() error {
				if state := a.await(name, "running", 1)[0].TaskStates["web"].State; state != "running" {
					return fmt.Errorf("task web is %s", state)
				}
				return nil
			})
			must.Eq(t, "shared\n", a.exits(3, program("berth"), "alloc", "exec", "-task", "web", alloc.ID, "sh", "-c", "hostname; exit 3"))
			usage, err := a.api.Allocations().Stats(alloc, nil)
			must.NoError(t, err)
			must.Positive(t, usage.Tasks["web"].ResourceUsage.MemoryStats.Usage)
		case "eni":
			answers(t, "10.71.0.10:8080", image)
		case "cni/back":
			a.shows(" is 10.70.0.", "alloc", "logs", alloc.ID, "web")
		}
	}
	eventually(t, func() error {
		if names := daemon.Docker("ps", "--all", "--format", "{{.Names}}"); len(strings.Fields(names)) != 5 {
			return fmt.Errorf("the five tasks have these containers:\n%s", names)
		}
		return nil
	})

	a.berth("job", "run", "-var", "image="+image, "../examples/container.nomad.hcl")
	a.shows("Hello from container.web[0]", "alloc", "logs", "-job", "container", "client")
	a.stopEveryJob()
	eventually(t, func() error {
		if left := daemon.Docker("ps", "--all", "--quiet"); left != "" {
			return fmt.Errorf("containers are left: %s", left)
		}
		return nil
	})
}

// The first agent is the last release.
func TestContainerOutlivesAKilledAgent(t *testing.T) {
	release := testenv.Release(t, feature.Released)
	if !isolated(t) {
		return
	}
	a := newAgent(localhost(t), "-server", "-client", "-network-interface", "lo")
	daemon := a.withDocker("")
	a.binary = release
	a.start()
	const count = `i=0; until [ -e /local/enough ]; do i=$((i+1)); echo $i; usleep 2000; done; echo last $i; trap exit TERM; sleep 600 & wait`
	alloc := a.runGroup("counter", onNetwork("bridge"), containerTask("count", dockertest.Image, count, ""))
	a.shows("\n50\n", "alloc", "logs", alloc.ID)
	before := daemon.Docker("ps", "--quiet", "--filter", "name=count-")

	a.kill()
	// One container is this node's, from a run that it has no record of. The other is another node's.
	for name, node := range map[string]string{"dangling": alloc.NodeID, "foreign": "another"} {
		daemon.Docker("run", "--detach", "--network=none", "--name", name, "--label", "berth.node_id="+node,
			"--label", "berth.run_id=lost", dockertest.Image, "sleep", "600")
	}
	a.binary = program("berth")
	a.start()
	a.shows("\n2000\n", "alloc", "logs", alloc.ID)
	must.NoError(t, os.WriteFile(a.path("data", "alloc", alloc.ID, "count", "local", "enough"), nil, 0o644))
	a.shows("last ", "alloc", "logs", alloc.ID)
	lines := strings.Split(strings.TrimSpace(a.berth("alloc", "logs", alloc.ID)), "\n")
	for i, line := range lines[:len(lines)-1] {
		must.Eq(t, fmt.Sprint(i+1), line)
	}
	must.Eq(t, fmt.Sprint("last ", len(lines)-1), lines[len(lines)-1])
	must.Eq(t, before, daemon.Docker("ps", "--quiet", "--filter", "name=count-"))
	eventuallyShows(t, "removed a dangling container", a.process.output)
	must.Eq(t, "count-"+alloc.ID, strings.TrimSpace(strings.Replace(daemon.Docker("ps", "--all", "--format", "{{.Names}}"), "foreign", "", 1)))
	must.Eq(t, "running", daemon.Docker("inspect", "--format", "{{.State.Status}}", "foreign"))

	// A job waits while the daemon is down, and what runs is left alone.
	daemon.Stop()
	eventually(t, func() error {
		if node, _, err := a.api.Nodes().Info(alloc.NodeID, nil); err != nil || node.Drivers["docker"].Healthy {
			return fmt.Errorf("the driver still seems healthy (%w)", err)
		}
		return nil
	})
	late := "job \"late\" {\ngroup \"g\" {\n" + containerTask("web", dockertest.Image, serveMark, "") + "}\n}"
	a.exits(2, program("berth"), "job", "run", writeFile(t, a.path("late.nomad.hcl"), late))
	daemon.Resume()
	a.await("late", "running", 1)
	must.Zero(t, a.await("counter", "running", 1)[0].TaskStates["count"].Restarts)
}

// Docker has the host drop forwarded packets, which must not stop those between Berth's nodes.
func TestContainersAcrossNodes(t *testing.T) {
	if !isolated(t) {
		return
	}
	c := newCluster(t, 1, 2)
	server := c.servers[0]
	server.configure("network", "server {\ncluster_network {\ncidrs = [\"10.96.0.0/16\"]\nbackend = \"vxlan\"\n}\n}")
	for _, client := range c.clients {
		client.withDocker("")
		client.succeed("iptables", "--policy", "FORWARD", "DROP")
	}
	c.start()
	on := func(node string) string {
		return fmt.Sprintf("%s\nconstraint {\nattribute = \"${node.unique.name}\"\nvalue = %q\n}", onNetwork("bridge"), node)
	}
	web := server.runGroup("web", on("client1"), containerTask("web", dockertest.Image, serveMark, ""))
	fetch := "until timeout 2 wget -qO- http://" + web.NetworkStatus.Address + ":8080; do sleep 0.2; done; exec sleep 600"
	caller := server.runGroup("caller", on("client2"), containerTask("call", dockertest.Image, fetch, "init = true"))
	server.shows(dockertest.Image, "alloc", "logs", caller.ID)
}
