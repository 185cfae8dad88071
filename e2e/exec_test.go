package e2e

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"os"
	"regexp"
	"strings"
	"testing"

	"github.com/hashicorp/nomad/api"
	"github.com/shoenig/test/must"

	"github.com/berth-scheduler/berth/internal/testenv"
)

// execJob is a job under the exec driver, with more in its task's block.
func (a *agent) execJob(j job, more string) string {
	text := strings.Replace(j.String(), `driver = "raw_exec"`, "driver = \"exec\"\nkill_timeout = \"100ms\"\n"+more, 1)
	return writeFile(a.t, a.path(j.name+".nomad.hcl"), strings.Replace(text, "memory = 16", "memory = 48", 1))
}

func TestExecTaskIsConfinedAndOutlivesItsAgent(t *testing.T) {
	nomad := testenv.Program(t, "nomad")
	testenv.Program(t, "runc")
	if !isolated(t) {
		return
	}
	a := newAgent(localhost(t), "-server", "-client", "-network-interface", "lo")
	a.configure("chroot", fmt.Sprintf(`client { chroot_env = {
		"/bin" = "/bin", "/etc" = "/etc", "/lib" = "/lib", "/lib64" = "/lib64", "/usr" = "/usr", %q = "/opt/hello"
	} }`, program("hello")))
	a.start()
	web := bridgedWeb()
	web.group += "\n" + neverAgain
	web.script = `echo "$(id -un) in $NOMAD_TASK_DIR has $(cat /secrets/word) and $(test -r /secrets/nomad_token && echo a token)"
		GREETING=Hello /opt/hello &
		until [ -e /local/leave ]; do sleep 0.1; done; echo leaving; exit 3`
	a.berth("job", "run", "-detach", a.execJob(web, `identity { file = true }
		template {
		  data        = "a secret"
		  destination = "secrets/word"
		  perms       = "0600"
		}`))
	a.berth("job", "run", "-detach", a.execJob(job{name: "greedy", kind: "batch", group: neverAgain, script: "dd if=/dev/zero of=/dev/null bs=96M count=1"}, ""))

	must.StrContains(t, a.succeed(nomad, "alloc", "status", a.await("greedy", "failed", 1)[0].ID), "OOM")
	alloc := a.await("web", "running", 1)[0]
	a.mustServe(alloc)
	a.shows("nobody in /local has a secret and a token", "alloc", "logs", alloc.ID)
	must.RegexMatch(t, regexp.MustCompile(`\nt +\d+/20 MHz .* [\d.]+ [KM]iB/48 MiB`), a.berth("alloc", "status", "-stats", alloc.ID))
	must.StrContains(t, a.succeed(nomad, "alloc", "status", "-stats", alloc.ID), "Throttled Periods")

	a.kill()
	answers(t, hostPort(alloc), "Hello from web.g[0]")
	a.start()
	eventuallyShows(t, "nobody", func() string {
		output, _ := a.try(nomad, "alloc", "exec", alloc.ID, "id", "-un")
		return output
	})
	a.kill()
	writeFile(t, a.path("data", "alloc", alloc.ID, "t", "local", "leave"), "")
	eventuallyShows(t, "leaving", func() string {
		text, _ := os.ReadFile(a.path("data", "alloc", alloc.ID, "alloc", "logs", "t.stdout.0"))
		return string(text)
	})
	a.start()
	a.await("web", "failed", 1)
	must.StrContains(t, a.berth("alloc", "status", alloc.ID), "Exit Code: 3")
}

// feeds runs a program with some input, and returns its streams and its exit code.
func (h *host) feeds(input, name string, args ...string) (stdout, stderr string, code int) {
	ctx, cancel := context.WithTimeout(context.Background(), patience)
	defer cancel()
	var out, errs strings.Builder
	cmd := h.command(ctx, name, args...)
	cmd.Stdin, cmd.Stdout, cmd.Stderr = strings.NewReader(input), &out, &errs
	_ = cmd.Run() // the exit code tells
	return out.String(), errs.String(), cmd.ProcessState.ExitCode()
}

func TestCommandsAndFilesThroughEveryAgent(t *testing.T) {
	nomad := testenv.Program(t, "nomad")
	testenv.Program(t, "runc")
	if !isolated(t) {
		return
	}
	// The node is connected to one of the servers, so the other must go through that.
	c := newCluster(t, 2, 1).start()
	node := c.clients[0]
	node.berth("job", "run", "-detach", node.execJob(job{name: "shop"}, `action "greet" {
		command = "sh"
		args    = ["-c", "echo greetings from $NOMAD_JOB_NAME; exit 4"]
	}`))
	node.submit(job{name: "plain"})
	shop, plain := node.await("shop", "running", 1)[0], node.await("plain", "running", 1)[0]

	input := strings.Repeat("0123456789abcde\n", 40_000)
	for _, cli := range []string{nomad, program("berth")} {
		for _, a := range c.agents() {
			for _, alloc := range []*api.Allocation{shop, plain} {
				stdout, stderr, code := a.feeds(input, cli, "alloc", "exec", alloc.ID[:8], "sh", "-c", "cat; echo $NOMAD_JOB_NAME >&2; exit 7")
				must.Eq(t, alloc.JobID+"\n", stderr)
				must.Eq(t, 7, code)
				must.True(t, stdout == input, must.Sprint(len(stdout), " bytes came back"))
			}
		}
		must.StrContains(t, node.exits(1, cli, "alloc", "exec", "-job", "shop", "no-such-program"), "no-such-program")
		must.Eq(t, "greetings from shop\n", node.exits(4, cli, "job", "action", "-job", "shop", "-group", "g", "-task", "t", "greet"))
		node.exits(1, cli, "job", "action", "-job", "shop", "-group", "g", "-task", "t", "grunt")

		node.berth("alloc", "exec", shop.ID, "sh", "-c", "seq 30 >/local/numbers")
		must.StrContains(t, node.succeed(cli, "alloc", "fs", shop.ID, "t/local"), "numbers")
		must.StrContains(t, node.succeed(cli, "alloc", "fs", "-stat", "-job", "shop", "t/local/numbers"), "81 B")
		must.StrHasPrefix(t, "1\n2\n", node.succeed(cli, "alloc", "fs", shop.ID, "t/local/numbers"))
		must.Eq(t, "29\n30\n", node.succeed(cli, "alloc", "fs", "-tail", "-n", "2", shop.ID, "t/local/numbers"))
		follower := node.spawn(cli, "alloc", "fs", "-f", shop.ID, "t/local/numbers")
		eventuallyShows(t, "30\n", follower.output)
		node.berth("alloc", "exec", shop.ID, "sh", "-c", "echo more >>/local/numbers")
		eventuallyShows(t, "30\nmore\n", follower.output)
		follower.end(os.Kill)

		// A command lasts no longer than its caller.
		caller := node.spawn(cli, "alloc", "exec", shop.ID, "flock", "/tmp/held", "sh", "-c", "echo holding; sleep 600")
		eventuallyShows(t, "holding", caller.output)
		caller.end(os.Kill)
		node.berth("alloc", "exec", shop.ID, "flock", "/tmp/held", "true")
	}

	ctx, cancel := context.WithTimeout(t.Context(), patience)
	defer cancel()
	sizes := make(chan api.TerminalSize, 1)
	sizes <- api.TerminalSize{Width: 132, Height: 50}
	keys, _ := io.Pipe()
	defer keys.Close()
	var screen bytes.Buffer
	code, err := c.servers[0].api.Allocations().Exec(ctx, shop, "t", true,
		[]string{"sh", "-c", `until [ "$(stty size)" = "50 132" ]; do sleep 0.05; done; tty >&2`}, keys, &screen, io.Discard, sizes, nil)
	must.NoError(t, err)
	must.Zero(t, code)
	must.StrHasPrefix(t, "/dev/pts/", screen.String())
}
