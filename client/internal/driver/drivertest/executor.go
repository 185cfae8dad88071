package drivertest

import (
	"bufio"
	"context"
	"io"
	"strings"
	"testing"

	"github.com/shoenig/test/must"

	"github.com/berth-scheduler/berth/client/internal/driver"
)

// Executor holds a driver to the contract of driver.Executor.
func Executor(t *testing.T, d Driver) {
	task := Task(t, "sleep 600")
	run := Start(t, d, task)
	shell := func(script string) []string { return []string{"sh", "-c", script} }
	// begin starts a command, and returns its output and its outcome.
	begin := func(ctx context.Context, command *driver.Command) (*bufio.Reader, <-chan error) {
		output, w := io.Pipe()
		command.Stdout = w
		outcome := make(chan error, 1)
		go func() {
			_, err := d.Exec(ctx, run.ID, command)
			outcome <- err
			w.Close()
		}()
		return bufio.NewReader(output), outcome
	}
	await := func(t *testing.T, output *bufio.Reader, want string) {
		for line := ""; !strings.Contains(line, want); {
			var err error
			line, err = output.ReadString('\n')
			must.NoError(t, err, must.Sprint("waiting for ", want))
		}
	}

	t.Run("streams and exit code", func(t *testing.T) {
		input := strings.Repeat("0123456789", 100_000)
		var stdout, stderr strings.Builder
		code, err := d.Exec(run.context(), run.ID, &driver.Command{
			Args: shell("cat; echo $GREETING >&2; exit 7"), Stdin: strings.NewReader(input), Stdout: &stdout, Stderr: &stderr,
		})
		must.NoError(t, err)
		must.Eq(t, 7, code)
		must.True(t, stdout.String() == input, must.Sprint(stdout.Len(), " bytes came back"))
		must.Eq(t, "hello\n", stderr.String())
	})
	t.Run("missing program", func(t *testing.T) {
		_, err := d.Exec(run.context(), run.ID, &driver.Command{Args: []string{"no-such-program"}})
		must.ErrorContains(t, err, "no-such-program")
	})
	t.Run("terminal", func(t *testing.T) {
		stdin, keys := io.Pipe()
		defer keys.Close()
		sizes := make(chan driver.TerminalSize, 1)
		output, outcome := begin(run.context(), &driver.Command{
			Args:  shell(`echo ready >/dev/tty; until [ "$(stty size)" = "50 132" ]; do sleep 0.05; done; echo resized; sed s/ping/pong/`),
			Stdin: stdin, TTY: true, Resize: sizes,
		})
		await(t, output, "ready\r\n")
		sizes <- driver.TerminalSize{Width: 132, Height: 50}
		await(t, output, "resized")
		_, err := io.WriteString(keys, "ping\r")
		must.NoError(t, err)
		await(t, output, "pong")
		keys.Close()
		must.NoError(t, <-outcome)
	})
	t.Run("cancelled", func(t *testing.T) {
		ctx, cancel := context.WithCancel(run.context())
		defer cancel()
		output, outcome := begin(ctx, &driver.Command{Args: shell("setsid flock tmp/held sh -c 'echo ready; sleep 600' & wait")})
		await(t, output, "ready")
		cancel()
		must.ErrorIs(t, <-outcome, context.Canceled)
		run.Shell("flock tmp/held true")
	})
	t.Run("ends with its task", func(t *testing.T) {
		output, outcome := begin(run.context(), &driver.Command{Args: shell("echo ready; exec sleep 600")})
		await(t, output, "ready")
		must.NoError(t, d.Stop(t.Context(), run.ID, "SIGKILL", 0))
		must.NoError(t, <-outcome)
		run.Wait()
		_, err := d.Exec(t.Context(), run.ID, &driver.Command{Args: []string{"true"}})
		must.ErrorContains(t, err, "not running")
	})
}
