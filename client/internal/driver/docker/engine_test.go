package docker

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/hashicorp/go-hclog"
	"github.com/shoenig/test"
	"github.com/shoenig/test/must"

	"github.com/berth-scheduler/berth/client/internal/driver"
	"github.com/berth-scheduler/berth/internal/base/durable"
	"github.com/berth-scheduler/berth/internal/spec/driver/dockerconf"
)

// release is a version of Docker, with the versions of the API that it serves.
type release struct{ version, oldestAPI, newestAPI string }

var (
	oldRelease = &release{"20.10.24", "1.12", "1.41"}
	newRelease = &release{"29.0.0", "1.44", "1.52"}
)

// openOnReleases returns a driver whose daemon answers as whichever release is stored, and has no containers.
func openOnReleases(t *testing.T) (*Driver, *atomic.Pointer[release]) {
	var installed atomic.Pointer[release]
	installed.Store(oldRelease)
	daemon := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		running := installed.Load()
		w.Header().Set("Api-Version", running.newestAPI)
		switch asked, route, _ := strings.Cut(strings.TrimPrefix(r.URL.Path, "/v"), "/"); {
		case r.URL.Path == "/_ping":
		case asked < running.oldestAPI || asked > running.newestAPI:
			http.Error(w, "no such version of the API: "+asked, http.StatusBadRequest)
		case route == "info":
			fmt.Fprintf(w, `{"ServerVersion": %q}`, running.version)
		default:
			http.NotFound(w, r)
		}
	}))
	t.Cleanup(daemon.Close)
	plugin := dockerconf.DefaultPlugin()
	plugin.Endpoint = "tcp://" + daemon.Listener.Addr().String()
	d, err := Open(Config{Plugin: plugin, Host: driver.Host{Dir: t.TempDir(), Log: hclog.NewNullLogger()}})
	must.NoError(t, err)
	return d, &installed
}

func TestDriverFollowsAnUpgradeOfDocker(t *testing.T) {
	d, installed := openOnReleases(t)
	for _, running := range []*release{oldRelease, newRelease, oldRelease} {
		installed.Store(running)
		facts, err := d.awaitDaemon(t.Context(), func(string) {})
		must.NoError(t, err)
		must.Eq(t, running.version, facts.version)
		must.NoError(t, d.signal(t.Context(), "gone", "SIGTERM"))
	}
}

// It is for the race detector, too.
func TestRequestsGoOnWhileTheDaemonIsProbed(t *testing.T) {
	d, _ := openOnReleases(t)
	var callers sync.WaitGroup
	for range 20 {
		callers.Go(func() { test.NoError(t, d.signal(t.Context(), "gone", "SIGTERM")) })
		callers.Go(func() { test.True(t, d.Fingerprint(t.Context()).Drivers[Name].Healthy) })
	}
	callers.Wait()
}

func TestAdoptedRunsAreClosedToAnAgentThatCopiesOutputItself(t *testing.T) {
	d, _ := openOnReleases(t)
	first := durable.Dir[record]{Path: d.records.Path, Format: 1}
	must.NoError(t, first.Save("run", &record{ContainerID: "c", Output: &output{Task: "web"}}))
	d, err := Open(d.config)
	must.NoError(t, err)
	must.Eq(t, "c", d.saved("run").ContainerID)
	_, err = first.LoadAll()
	must.ErrorContains(t, err, "has format 2")
}
