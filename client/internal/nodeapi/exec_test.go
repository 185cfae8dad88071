package nodeapi

import (
	"context"
	"errors"
	"io"
	"net/http/httptest"
	"net/url"
	"strings"
	"testing"

	"github.com/shoenig/test/must"

	"github.com/berth-scheduler/berth/client/internal/alloc/runner"
	"github.com/berth-scheduler/berth/client/internal/driver"
	apiclient "github.com/berth-scheduler/berth/internal/api/client"
)

// scripted is a driver whose commands are a function.
type scripted struct {
	driver.Driver
	run func(context.Context, *driver.Command) (int, error)
}

func (s scripted) Exec(ctx context.Context, _ string, command *driver.Command) (int, error) {
	return s.run(ctx, command)
}

func serveNode(t *testing.T, node Node, status runner.Status) apiclient.Client {
	node.Lookup = func(string) (runner.Status, bool) { return status, true }
	server := httptest.NewServer(Handler(node))
	t.Cleanup(server.Close)
	return apiclient.Client{Address: server.URL}
}

// endless is input that never ends.
type endless struct{}

func (endless) Read(buffer []byte) (int, error) { return len(buffer), nil }

func execIn(t *testing.T, node Node, d driver.Driver, query string, stdout io.Writer) (int, error) {
	values, err := url.ParseQuery(query)
	must.NoError(t, err)
	client := serveNode(t, node, runner.Status{Runs: map[string]runner.TaskRun{"t": {Driver: d}}})
	return client.Exec(t.Context(), "client/allocation/a/exec", values, apiclient.ExecStreams{Stdin: endless{}, Stdout: stdout})
}

func TestUnreadInputCostsNoOutput(t *testing.T) {
	const size = 4 << 20
	var stdout strings.Builder
	code, err := execIn(t, Node{}, scripted{run: func(_ context.Context, command *driver.Command) (int, error) {
		_, err := io.CopyN(command.Stdout, endless{}, size)
		return 3, err
	}}, `task=t&command=["head"]`, &stdout)
	must.NoError(t, err)
	must.Eq(t, 3, code)
	must.Eq(t, size, stdout.Len())
}

func TestCallerLearnsWhyACommandDidNotRun(t *testing.T) {
	failing := scripted{run: func(context.Context, *driver.Command) (int, error) {
		return 0, errors.New("no room for " + strings.Repeat("é", 200))
	}}
	for _, c := range []struct {
		node        Node
		driver      driver.Driver
		query, want string
	}{
		{Node{}, failing, `task=t&command=["ls"]`, "no room for é"},
		{Node{}, failing, `task=t&command=ls`, "must be a JSON list"},
		{Node{}, failing, `task=t&command=[]`, "must be a JSON list"},
		{Node{}, failing, `task=other&command=["ls"]`, "is not running"},
		{Node{}, struct{ driver.Driver }{}, `task=t&command=["ls"]`, "cannot run commands"},
		{Node{DisableExec: true}, failing, `task=t&command=["ls"]`, "disable_remote_exec"},
	} {
		_, err := execIn(t, c.node, c.driver, c.query, io.Discard)
		must.ErrorContains(t, err, c.want)
	}
}
