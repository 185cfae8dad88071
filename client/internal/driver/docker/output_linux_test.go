package docker

import (
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/shoenig/test/must"

	"github.com/berth-scheduler/berth/internal/spec/driver/dockerconf"
	"github.com/berth-scheduler/berth/internal/testenv"
	"github.com/berth-scheduler/berth/internal/testenv/dockertest"
)

func TestOutput(t *testing.T) {
	t.Parallel()
	testenv.Program(t, "dockerd")
	if !testenv.Isolate(t) {
		return
	}
	const remote = "tcp://127.0.0.1:2375"
	daemon := dockertest.Start(t, "sh", "-c", `exec "$@" --tls=false --host `+remote, "sh")
	for name, test := range map[string]func(*testing.T, *node){
		"exact": testOutputIsExact, "terminal": testTerminalOutput, "gaps": testGapsAreFilled, "busy": testGapInBusyOutput,
	} {
		for place, endpoint := range map[string]string{"local": daemon.Host, "remote": remote} {
			t.Run(name+"/"+place, func(t *testing.T) {
				t.Parallel()
				test(t, newNode(t, daemon, func(plugin *dockerconf.Plugin) { plugin.Endpoint = endpoint }))
			})
		}
	}
}

// No agent attends the container, and Docker's log holds a small part of each kind of output.
func testOutputIsExact(t *testing.T, n *node) {
	binary := make([]byte, 3*mebibyte)
	_, _ = rand.NewChaCha8([32]byte{}).Read(binary)
	j := n.job(`cat /local/binary >&2; yes "" | head -c 200000; head -c 3000000 /dev/zero | tr '\0' x; cat /local/binary`, map[string]any{
		"logging": []any{map[string]any{"config": []any{map[string]any{"max-file": "2", "max-size": "256k"}}}},
	})
	must.NoError(t, os.WriteFile(j.local("binary"), binary, 0o644))
	j.start()
	eventually(t, "the collector's end", func() bool { return exists(filepath.Join(n.run(j.AllocID).filesDir(), "output-complete")) })
	n.killCollector()
	n.reopen()
	must.Zero(t, j.wait().Code)
	j.mustHave("stdout", strings.Repeat("\n", 200_000)+strings.Repeat("x", 3_000_000)+string(binary))
	j.mustHave("stderr", string(binary))
}

const longLine = `head -c 100000 /dev/zero | tr '\0' x; echo; `

func testTerminalOutput(t *testing.T, n *node) {
	j := n.job(`echo one two; `+longLine+`echo three >&2; `+until("a")+longLine+`printf end`, map[string]any{"tty": true}).start()
	j.awaitLog("three\r\n")
	n.killCollector()
	j.touch("a")
	j.wait()
	long := strings.Repeat("x", 100_000)
	j.mustHave("stdout", "one two\r\n"+long+"\r\nthree\r\n"+long+"\r\nend")
}

// The collector is missing while the container runs, as after an upgrade from the first release, and as it ends, as in a reboot.
func testGapsAreFilled(t *testing.T, n *node) {
	j := n.job(`seq 1 10; printf 'caf\351\n' >&2; printf begun; `+until("a")+`echo; `+longLine+`seq 11 5000; printf half; touch /local/wrote; `+
		until("b")+`echo way; seq 5001 6000; `+until("c")+`echo late >&2; seq 6001 7000`, nil)
	j.Logs.MaxFileBytes = 10_000
	j.start().awaitLog("begun")
	eventually(t, "the first error", func() bool { return j.log("stderr") != "" })
	n.killCollector()
	j.touch("a")
	eventually(t, "the output in the gap", func() bool { return exists(j.local("wrote")) })
	n.reopen()
	leave := j.attend()
	j.awaitLog("\n5000\n")
	j.touch("b")
	j.awaitLog("\n6000\n")
	leave()
	n.killCollector()
	j.touch("c")
	must.NoError(t, n.await(t.Context(), containerName(j.Task), "not-running"))
	must.Zero(t, j.wait().Code)
	j.mustHave("stdout", numbers(1, 10)+"begun\n"+strings.Repeat("x", 100_000)+"\n"+numbers(11, 5000)+"halfway\n"+numbers(5001, 7000))
	j.mustHave("stderr", "caf\xe9\nlate\n")
}

// counting writes the numbers from 1 without a pause until the file "end" is made, and then how many they were.
const counting = `i=0; until [ -e /local/end ]; do seq $((i+1)) $((i+50)); i=$((i+50)); usleep 5000; done; echo $i >&2`

func testGapInBusyOutput(t *testing.T, n *node) {
	j := n.job(counting, nil).start()
	j.attend()
	for range 2 {
		j.awaitMore()
		n.killCollector()
	}
	j.awaitMore()
	j.mustHave("stdout", numbers(1, j.endCounting()))
}

func (j *job) awaitMore() {
	had := len(j.log("stdout"))
	eventually(j.n.t, "more output", func() bool { return len(j.log("stdout")) > had+10_000 })
}

func (j *job) endCounting() int {
	j.touch("end")
	j.wait()
	count, err := strconv.Atoi(strings.TrimSpace(j.log("stderr")))
	must.NoError(j.n.t, err)
	return count
}

// killCollector returns once the collector that this node started is dead.
func (n *node) killCollector() {
	isCollector := func(path string) bool {
		command, _ := os.ReadFile(path)
		return string(command) == "berth-docker-logs\x00"+n.config.Dir+"\x00"
	}
	paths, err := filepath.Glob("/proc/[0-9]*/cmdline")
	must.NoError(n.t, err)
	for _, path := range paths {
		if isCollector(path) {
			pid, _ := strconv.Atoi(filepath.Base(filepath.Dir(path)))
			must.NoError(n.t, syscall.Kill(pid, syscall.SIGKILL))
			eventually(n.t, "the collector's death", func() bool { return !exists(filepath.Dir(path)) })
			return
		}
	}
	n.t.Fatal("there is no collector")
}

// mustHave shows only where the log begins to differ.
func (j *job) mustHave(stream, want string) {
	j.n.t.Helper()
	got := j.log(stream)
	same := 0
	for same < min(len(got), len(want)) && got[same] == want[same] {
		same++
	}
	if got != want {
		from := max(same-20, 0)
		j.n.t.Fatalf("%s has %d bytes, not %d; at byte %d it has %.80q, not %.80q", stream, len(got), len(want), from, got[from:], want[from:])
	}
}

func numbers(from, to int) string {
	var text strings.Builder
	for i := from; i <= to; i++ {
		fmt.Fprintln(&text, i)
	}
	return text.String()
}
