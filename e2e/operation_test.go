package e2e

import (
	"fmt"
	"os"
	"regexp"
	"strings"
	"syscall"
	"testing"

	"github.com/hashicorp/nomad/api"
	"github.com/shoenig/test/must"

	"github.com/berth-scheduler/berth/internal/testenv"
)

func TestRestartedServerHasEveryAcknowledgedJob(t *testing.T) {
	if !isolated(t) {
		return
	}
	a := newAgent(localhost(t), "-server").start()
	spec, err := a.api.Jobs().ParseHCL(job{name: "any"}.String(), false)
	must.NoError(t, err)

	var acknowledged []string
	for round, signal := range []syscall.Signal{syscall.SIGKILL, syscall.SIGTERM, syscall.SIGKILL} {
		// The signal arrives while writes go on.
		for i := 0; ; i++ {
			must.Less(t, 100_000, i)
			if i == 40 {
				go func() { _ = a.process.cmd.Process.Signal(signal) }()
			}
			spec.ID = new(fmt.Sprintf("job-%d-%d", round, i))
			if _, _, err := a.api.Jobs().Register(spec, nil); err != nil {
				must.GreaterEq(t, 40, i, must.Sprint(err))
				break
			}
			acknowledged = append(acknowledged, *spec.ID)
		}
		a.process.wait()
		a.start()
		for _, id := range acknowledged {
			_, _, err := a.api.Jobs().Info(id, nil)
			must.NoError(t, err, must.Sprint(id))
		}
	}
}

func TestTaskOutlivesAKilledAgent(t *testing.T) {
	if !isolated(t) {
		return
	}
	a := lastingAgent(t)
	a.submit(bridgedWeb())
	before := a.await("web", "running", 1)[0]
	a.mustServe(before)

	a.process.end(syscall.SIGKILL)
	a.mustServe(before)
	a.start()
	a.submit(job{name: "later"})
	a.await("later", "running", 1)
	after := a.await("web", "running", 1)[0]
	must.Eq(t, before.ID, after.ID)
	a.mustServe(after)
	must.Eq(t, 1, strings.Count(a.berth("alloc", "logs", after.ID), "Listening"))

	a.stop("web")
	a.awaitNothingLeft()
}

func TestHangUpReloadsTheLogLevel(t *testing.T) {
	if !isolated(t) {
		return
	}
	a := newAgent(localhost(t), "-dev")
	a.configure("log", `log_level = "error"`)
	a.start()
	a.configure("log", `log_level = "loud"`)
	must.NoError(t, a.process.cmd.Process.Signal(syscall.SIGHUP))
	eventuallyShows(t, "log.hcl:1: log_level", a.process.output)
	must.StrNotContains(t, a.process.output(), "[INFO]")

	a.configure("log", `log_level = "info"`)
	a.addNetwork("fresh", "10.88.0.0/24")
	must.NoError(t, a.process.cmd.Process.Signal(syscall.SIGHUP))
	eventuallyShows(t, "[INFO]  reloaded", a.process.output)
	a.submit(job{name: "fresh", group: onNetwork("cni/fresh")})
	a.await("fresh", "running", 1)
	must.StrNotContains(t, a.process.output(), "restart the agent")
}

func TestClientOnAnotherHost(t *testing.T) {
	if !isolated(t) {
		return
	}
	far := newHost(t, 1)
	server := newAgent(localhost(t), "-server", "-bind", "0.0.0.0", "-insecure").start()
	client := newAgent(far, "-client", "-servers", labAddress, "-bind", "0.0.0.0", "-insecure", "-meta", "rack=r1").start()

	client.submit(bridgedWeb())
	alloc := server.await("web", "running", 1)[0]
	must.StrHasPrefix(t, far.address+":", hostPort(alloc))
	answers(t, hostPort(alloc), "Hello")
	server.shows("Listening on", "alloc", "logs", alloc.ID)
	client.shows("Listening on", "alloc", "logs", alloc.ID)
	client.shows("r1", "node", "status", "-self", "-verbose")
}

func TestAgentsCannotShareADataDirectory(t *testing.T) {
	if !isolated(t) {
		return
	}
	a := devAgent(t)
	must.StrContains(t, a.exits(1, program("berth"), a.flags...), "another agent is using the data directory")
	must.StrContains(t, a.exits(1, program("berth"), "agent", "-dev"), "ports.http")
}

func TestDevAgentTakesItsTasksWithIt(t *testing.T) {
	if !isolated(t) {
		return
	}
	a := devAgent(t)
	a.submit(bridgedWeb())
	a.mustServe(a.await("web", "running", 1)[0])
	must.Zero(t, a.process.end(syscall.SIGINT))
	must.SliceEmpty(t, a.holdings())
}

func TestDevAgentWithoutRoot(t *testing.T) {
	setpriv := testenv.Program(t, "setpriv")
	if !isolated(t) {
		return
	}
	a := newAgent(localhost(t))
	nobody := localhost(t)
	nobody.wrapper = []string{setpriv, "--reuid=65534", "--regid=65534", "--clear-groups"}
	a.process = nobody.spawn(program("berth"), "agent", "-dev")
	eventually(t, a.ready)
	must.StrContains(t, a.process.output(), "host networking only")
	data := regexp.MustCompile(`(\S+), removed at exit`).FindStringSubmatch(a.process.output())[1]
	must.DirExists(t, data)

	a.submit(job{name: "plain", script: serveWeb("Hello"), group: "network {\nport \"http\" {}\n}"})
	address := hostPort(a.await("plain", "running", 1)[0])
	answers(t, address, "Hello")
	a.submit(bridgedWeb())
	a.shows("root", "job", "explain", "web")

	must.Zero(t, a.process.end(syscall.SIGTERM))
	answers(t, address, "connection refused")
	must.DirNotExists(t, data)
}

func TestSimulatedNodes(t *testing.T) {
	if !isolated(t) {
		return
	}
	a := newAgent(localhost(t), "-server").start()
	a.berth("node", "simulate", "-count", "20", "-passive")
	nodes, _, err := a.api.Nodes().List(nil)
	must.NoError(t, err)
	must.Len(t, 20, nodes)

	// What the API says of nodes is a file for the same nodes.
	var lines []string
	for _, node := range nodes {
		must.Eq(t, api.NodeStatusReady, node.Status)
		lines = append(lines, strings.Join(strings.Fields(a.berth("node", "status", "-json", node.ID)), " "))
	}
	fleet := a.spawn(program("berth"), "node", "simulate", "-nodes", writeFile(t, a.path("nodes"), strings.Join(lines, "\n")))
	eventuallyShows(t, "Nodes ready: 20", fleet.output)

	a.submit(job{name: "batch", kind: "batch", count: 30})
	a.await("batch", "complete", 30)
	onePerNode := "network {\nport \"http\" { static = 80 }\n}"
	for _, name := range []string{"first", "second"} {
		a.submit(job{name: name, count: 20, group: onePerNode})
		a.await(name, "running", 20)
		a.stop(name)
	}
	must.Zero(t, fleet.end(os.Interrupt))
}
