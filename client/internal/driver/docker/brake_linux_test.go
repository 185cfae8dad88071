package docker

import (
	"fmt"
	"os"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/shoenig/test/must"
)

// burstLine is long, so that few lines fill Docker's log.
var burstLine = strings.Repeat("x", 1000)

func TestBrake(t *testing.T) {
	daemon := startDaemon(t)
	if daemon == nil {
		return
	}
	for name, test := range map[string]func(*testing.T, *node){
		"burst":    func(t *testing.T, n *node) { testBurst(t, n, false) },
		"terminal": func(t *testing.T, n *node) { testBurst(t, n, true) },
		"exit":     testExitWhileBraked, "stuck": testStuckCopier,
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			test(t, newNode(t, daemon, nil))
		})
	}
}

// stuckJob runs a script while the copier cannot get past its first checkpoint. The file "done" marks the script's end.
func (n *node) stuckJob(script string, tty bool) (j *job, free func()) {
	j = n.job("echo ready; "+until("go")+script+"; touch /local/done", map[string]any{
		"tty": tty, "logging": []any{map[string]any{"config": []any{map[string]any{"max-file": "2", "max-size": "4m"}}}},
	})
	j.start().attend()
	j.awaitLog("ready")
	saving := &n.run(j.AllocID).saving
	saving.Lock()
	free = sync.OnceFunc(saving.Unlock)
	n.t.Cleanup(free)
	j.touch("go")
	return j, free
}

func (j *job) done() bool {
	_, err := os.Stat(j.local("done"))
	return err == nil
}

// crawlUntil makes a stuck copier pass for a slow one.
func (j *job) crawlUntil(what string, holds func() bool) {
	eventually(j.n.t, what, func() bool {
		j.n.run(j.AllocID).brake.Load().copied(time.Time{}, nil)
		return holds()
	})
}

// The burst is four times what a file of Docker's log holds.
func testBurst(t *testing.T, n *node, tty bool) {
	const lines = 16_000
	j, free := n.stuckJob(fmt.Sprintf(`awk 'BEGIN { for (i = 1; i <= %d; i++) print i, "%s" }'`, lines, burstLine), tty)
	began := time.Now()
	j.crawlUntil("a container without a brake to be done", func() bool { return j.done() || time.Since(began) > 2*time.Second })
	free()
	must.Zero(t, j.wait().Code)
	got := strings.ReplaceAll(j.log("stdout"), "\r", "")
	must.Eq(t, 1+lines, strings.Count(got, "\n"))
	must.True(t, got == "ready\n"+strings.ReplaceAll(numbers(1, lines), "\n", " "+burstLine+"\n"))
}

// The container ends once its writer is blocked, and so with output in the pipes to the daemon.
func testExitWhileBraked(t *testing.T, n *node) {
	j, free := n.stuckJob(`while echo `+burstLine+`; do echo >>/local/count; done & `+
		`until now=$(wc -c </local/count); [ "$now" = "$last" ] && [ "$now" -gt 1500 ]; do last=$now; usleep 300000; done 2>/dev/null`, false)
	j.crawlUntil("the container's end", func() bool {
		found, err := n.inspect(t.Context(), containerName(j.Task))
		return err == nil && !found.State.Running
	})
	free()
	must.Zero(t, j.wait().Code)
	count, err := os.ReadFile(j.local("count"))
	must.NoError(t, err)
	must.GreaterEq(t, len(count), strings.Count(j.log("stdout"), burstLine))
}

func testStuckCopier(t *testing.T, n *node) {
	j, _ := n.stuckJob("yes "+burstLine+" | head -n 5000", false)
	eventually(t, "the script's end", j.done)
}
