package command

import (
	"context"
	"strings"
	"testing"

	"github.com/shoenig/test/must"
)

func parentFile(name, block string) string {
	return `job "` + name + `" {
	  type = "batch"
	  ` + block + `
	  task "t" {
	    driver = "raw_exec"
	    config { command = "/bin/true" }
	  }
	}`
}

func TestParentsAndTheirChildren(t *testing.T) {
	startCluster(t)
	berthWithInput(t, parentFile("backup", `periodic { crons = ["0 0 1 1 * 2099"] }`), 0, "job run -", "Next launch: 2099-01-01T00:00:00Z")
	berthWithInput(t, parentFile("invoice", `parameterized { meta_required = ["customer"] }`), 0, "job run -", "registered")

	berth(t, 1, "job dispatch invoice", "requires the meta customer")
	berth(t, 1, "job dispatch backup", "is not parameterized")
	berth(t, 1, "job dispatch -meta customer invoice", "KEY=VALUE")
	berth(t, 1, "job dispatch -meta customer=1 -id-prefix-template a/b invoice", "holds a slash")
	berthWithInput(t, strings.Repeat("x", 16<<10+1), 1, "job dispatch -meta customer=1 invoice -", "16 KiB")
	const dispatch = "job dispatch -meta customer=1 -id-prefix-template may -idempotency-token once inv"
	first, _, _ := strings.Cut(berth(t, 2, dispatch, "invoice/dispatch-may-"), "\n")
	berth(t, 0, dispatch, first, "Nothing starts now")
	berth(t, 0, "job status invoice", "batch/parameterized", "Required Metadata = customer", "1        0        0", "invoice/dispatch-may-")

	berth(t, 0, "job periodic force -detach backup", "Evaluation ID")
	berth(t, 0, "job periodic force -detach back", "Evaluation ID")
	berth(t, 1, "job periodic force inv", "no periodic job matches")
	berth(t, 0, "job status backup", "batch/periodic", "Next Launch", "2        0        0", "backup/periodic-")
}

// cancelingWriter interrupts a command at its first output.
type cancelingWriter struct {
	text   strings.Builder
	cancel context.CancelFunc
}

func (w *cancelingWriter) Write(text []byte) (int, error) {
	w.cancel()
	return w.text.Write(text)
}

func TestEventStreamPrintsUntilInterrupted(t *testing.T) {
	startCluster(t)
	berthWithInput(t, parentFile("invoice", `parameterized {}`), 0, "job run -")
	for flags, want := range map[string]string{
		"": "JobRegistered          invoice Status=running\n", "-json": `"Payload":{"Job":{"ID":"invoice"`, "-t {{.Payload.Job.Type}}": "batch\n",
	} {
		ctx, cancel := context.WithCancel(t.Context())
		out := &cancelingWriter{cancel: cancel}
		must.Zero(t, Run(ctx, strings.Fields("event stream -topic Job -index 1 "+flags), nil, out, out))
		must.StrContains(t, out.text.String(), want)
	}
	berth(t, 1, "event stream -topic job", "no topic")
}
