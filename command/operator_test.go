package command

import (
	"compress/gzip"
	"crypto/sha256"
	"io"
	"maps"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"testing"

	"github.com/shoenig/test/must"

	"github.com/berth-scheduler/berth/internal/api"
	"github.com/berth-scheduler/berth/internal/frontend/httpapi/apitest"
)

func readFile(t *testing.T, name string) string {
	data, err := os.ReadFile(name)
	must.NoError(t, err)
	return string(data)
}

func TestServersAndPeers(t *testing.T) {
	address := startCluster(t).Server.RPCAddr().String()
	berth(t, 0, "server members -verbose", "one.global", "alive   true", "id=")
	berth(t, 0, "server members -json", `"Status": "alive"`)
	berth(t, 0, "operator raft list-peers -stale", "one.global", address, "leader")
	berth(t, 1, "operator raft remove-peer", "either -peer-id or -peer-address")
	berth(t, 1, "operator raft remove-peer -peer-id nobody", "no server has")
	berth(t, 1, "operator raft remove-peer -peer-address "+address, "is the leader")
}

func TestSnapshotBringsBackWhatWasCollected(t *testing.T) {
	startCluster(t)
	berthWithInput(t, webJob, 2, "job run -")
	berth(t, 0, "operator snapshot save state.snap", "verified")
	info, err := os.Stat("state.snap")
	must.NoError(t, err)
	must.Eq(t, 0o600, info.Mode())

	berth(t, 0, "job stop web")
	berth(t, 0, "system gc")
	berth(t, 1, "job status web", "no job matches")
	saved := readFile(t, "state.snap")
	writeFile(t, "cut.snap", saved[:len(saved)-4])
	berth(t, 1, "operator snapshot restore cut.snap", "cut.snap", "damaged")
	berth(t, 0, "operator snapshot restore state.snap", "Restored")
	berth(t, 0, "job status web", "pending")

	t.Setenv("BERTH_ADDR", "")
	must.RegexMatch(t, regexp.MustCompile(`Jobs +1\n`), berth(t, 0, "operator snapshot inspect state.snap"))
	berth(t, 1, "operator snapshot inspect cut.snap", "damaged")
}

func TestRestoreTakesMoreThanOtherRequests(t *testing.T) {
	startCluster(t)
	berth(t, 0, "operator snapshot save state.snap")
	// A gzip stream may start with members that hold nothing.
	var padding strings.Builder
	empty := gzip.NewWriter(&padding)
	empty.Extra = make([]byte, 60<<10)
	must.NoError(t, empty.Close())
	writeFile(t, "large.snap", strings.Repeat(padding.String(), 600)+readFile(t, "state.snap"))
	berth(t, 0, "operator snapshot restore large.snap", "Restored")
}

func TestFailedSaveLeavesTheOldFile(t *testing.T) {
	startCluster(t)
	berth(t, 0, "operator snapshot save -stale state.snap")
	berth(t, 1, "operator snapshot save .", "not a regular file")
	good := readFile(t, "state.snap")
	half := good[:len(good)/2]
	digest := func(text string) string {
		sum := sha256.Sum256([]byte(text))
		return api.Digest(sum[:])
	}
	for wanted, header := range map[string]http.Header{
		"unexpected EOF":         {"Digest": {digest(good)}, "Content-Length": {strconv.Itoa(len(good))}},
		"not match the Digest":   {"Digest": {digest(good)}},
		"damaged, or is not one": {"Digest": {digest(half)}},
	} {
		faulty := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
			maps.Copy(w.Header(), header)
			_, _ = io.WriteString(w, half)
		}))
		for _, name := range []string{"state.snap", "new.snap"} {
			berth(t, 1, "operator snapshot save -address "+faulty.URL+" "+name, "nothing was saved", wanted)
		}
		faulty.Close()
	}
	files, err := filepath.Glob("*")
	must.NoError(t, err)
	must.Eq(t, []string{"state.snap"}, files)
	must.Eq(t, good, readFile(t, "state.snap"))
}

func TestPurgeAsksAboutANodeThatIsUp(t *testing.T) {
	node := apitest.Node(2)
	startCluster(t).AddPassive(t, node)
	berthWithInput(t, webJob, 0, "job run -wait 1ms -")
	berth(t, 1, "node purge "+node.Name, "web.app[0]", "is not down", "use -yes")
	berthWithInput(t, "\n", 0, "node purge "+node.Name, "was not purged")
	berth(t, 0, "node status", node.Name)
	berthWithInput(t, "yes\n", 0, "node purge "+node.Name, ") purged")
	berth(t, 0, "node status", "No nodes registered")
}

func TestNodeMetaArguments(t *testing.T) {
	startCluster(t)
	berth(t, 1, "node meta apply", "give KEY=VALUE")
	berth(t, 1, "node meta apply rack", `"rack" is not KEY=VALUE`)
	berth(t, 1, "node meta apply -unset row,rack rack=1", "both set and unset")
	berth(t, 1, "node meta apply rack=1", "not a client", "-node-id")
}

func TestSchedulerSettings(t *testing.T) {
	startCluster(t)
	berth(t, 1, "operator scheduler set-config", "say what to change")
	berth(t, 0, "operator scheduler set-config -preempt-batch-scheduler=true")
	berth(t, 0, "operator scheduler get-config", "batch jobs    = true", "service jobs  = false")
}
