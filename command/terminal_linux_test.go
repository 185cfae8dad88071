package command

import (
	"io"
	"os"
	"strconv"
	"strings"
	"testing"

	"github.com/shoenig/test/must"
	"golang.org/x/sys/unix"

	"github.com/berth-scheduler/berth/internal/frontend/httpapi/apitest"
)

// onTerminal returns all that a command line sends to a terminal.
func onTerminal(t *testing.T, line string) string {
	t.Helper()
	screen, err := os.OpenFile("/dev/ptmx", os.O_RDWR|unix.O_NOCTTY, 0)
	must.NoError(t, err)
	defer screen.Close()
	must.NoError(t, unix.IoctlSetPointerInt(int(screen.Fd()), unix.TIOCSPTLCK, 0))
	number, err := unix.IoctlGetInt(int(screen.Fd()), unix.TIOCGPTN)
	must.NoError(t, err)
	tty, err := os.OpenFile("/dev/pts/"+strconv.Itoa(number), os.O_RDWR|unix.O_NOCTTY, 0)
	must.NoError(t, err)
	go func() {
		defer tty.Close()
		Run(t.Context(), strings.Fields(line), strings.NewReader(""), tty, tty)
	}()
	shown, _ := io.ReadAll(screen) // which always ends with EIO
	return string(shown)
}

func TestColorIsOnlyForATerminal(t *testing.T) {
	isolate(t)
	t.Setenv("TERM", "xterm")
	t.Setenv("NO_COLOR", "")
	must.StrHasPrefix(t, "\x1b[31mError:", onTerminal(t, "job status"))
	must.StrHasPrefix(t, "Error:", onTerminal(t, "job status -no-color"))
	berth(t, 1, "job status", "Error: no agent answers")
	t.Setenv("NO_COLOR", "1")
	must.StrHasPrefix(t, "Error:", onTerminal(t, "job status"))
}

func TestNobodysTextSteersTheTerminal(t *testing.T) {
	const text = "odd\x1b[2J\u009b2J"
	node := apitest.Node(1)
	node.NodeClass = text
	startCluster(t).AddPassive(t, node)
	t.Setenv("NO_COLOR", "1")
	source := "# " + text + "\n" + strings.Replace(webJob, "group", "name = \""+text+"\"\ngroup", 1)
	berthWithInput(t, source, 0, "job run -wait 1ms -")
	berthWithInput(t, text, 0, "var put note key=-")

	for _, line := range []string{
		"node status", "node status " + node.Name, "node status -json", "job status web", "job inspect web", "job inspect -hcl web",
		"job inspect -t {{.Name}} web", "var get note", "var get -item key note", "var get -out hcl note",
	} {
		shown := onTerminal(t, line)
		must.StrContains(t, shown, "odd", must.Sprint(line))
		must.False(t, strings.ContainsAny(shown, "\x1b\u009b"), must.Sprintf("%s: %q", line, shown))
	}
	must.Eq(t, text, berth(t, 0, "var get -item key note"))
	must.Eq(t, source, berth(t, 0, "job inspect -hcl -force-color web"))
}
