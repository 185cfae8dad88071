package e2e

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"reflect"
	"regexp"
	"slices"
	"testing"

	"github.com/shoenig/test/must"

	"github.com/berth-scheduler/berth/internal/testenv"
)

// A fixture is what one format's release left on disk. See testdata/formats/README.md.
const (
	fixtures = "testdata/formats"
	// fixtureHome is where every fixture was made, since a client's records hold paths. Each test has its own /run.
	fixtureHome  = "/run/berth"
	fixtureToken = "00000000-0000-4000-8000-000000000001"
)

const fixtureConfig = `name = "one"
data_dir = "/run/berth/data"
acl { enabled = true }
insecure = true # the fixtures were made without a key file
server {
  # However old the fixture is, nothing in it expires.
  failover_heartbeat_ttl      = "1h"
  job_gc_threshold            = "1000000h"
  eval_gc_threshold           = "1000000h"
  batch_eval_gc_threshold     = "1000000h"
  root_key_rotation_threshold = "1000000h"
}
client {
  network_interface = "lo"
  cni_config_dir    = "/run/berth/cni"
  cni_path          = "/run/berth/plugins"
  cpu_total_compute = 10000
  memory_total_mb   = 10000
  disk_total_mb     = 10000
  disk_free_mb      = 10000
  csi_plugin "dirs" { endpoint = "unix:///run/berth/csi.sock" }
}
plugin "raw_exec" { config { enabled = true } }`

// eachFixture runs a test on every format, in namespaces of its own.
func eachFixture(t *testing.T, test func(t *testing.T, dir string)) {
	t.Parallel()
	dirs, err := filepath.Glob(filepath.Join(fixtures, "[0-9]*"))
	must.NoError(t, err)
	must.SliceNotEmpty(t, dirs)
	for _, dir := range dirs {
		t.Run(filepath.Base(dir), func(t *testing.T) {
			if isolated(t) {
				test(t, dir)
			}
		})
	}
}

func TestOldServerDirectoriesOpenWhole(t *testing.T) {
	eachFixture(t, func(t *testing.T, dir string) {
		a := fixtureAgent(t, "-server")
		a.unpack(filepath.Join(dir, "server.tar.gz"))
		must.SliceEmpty(t, a.start().differencesFrom(dir))
	})
}

// After a restore a node is initializing until it has reported, and waiting jobs say so.
var changedByRestore = regexp.MustCompile(`^/v1/node\S*\.(Status|StatusUpdatedAt|Events|ModifyIndex) |` +
	`^/v1/evaluations\S*\.(FailedTGAllocs|ModifyIndex|ModifyTime|SnapshotIndex)`)

func TestOldSnapshotsRestoreWhole(t *testing.T) {
	eachFixture(t, func(t *testing.T, dir string) {
		a := fixtureAgent(t, "-server").start()
		a.bootstrapFixtureToken()
		a.berth("operator", "snapshot", "restore", filepath.Join(dir, "state.snap"))
		must.SliceEmpty(t, slices.DeleteFunc(a.differencesFrom(dir), changedByRestore.MatchString))
	})
}

func TestOldClientsResumeTheirAllocations(t *testing.T) {
	eachFixture(t, func(t *testing.T, dir string) {
		a := fixtureAgent(t, "-server", "-client")
		a.unpack(filepath.Join(dir, "server.tar.gz"))
		a.unpack(filepath.Join(dir, "client.tar.gz"))
		a.equipFixtureClient()
		a.start()

		var recorded struct {
			Allocs []struct{ ID, ClientStatus string } `json:"/v1/allocations"`
		}
		readAnswers(t, dir, &recorded)
		running := 0
		for _, alloc := range recorded.Allocs {
			if alloc.ClientStatus == "running" {
				running++
				// To the client it is a reboot. A task prints one line at each start.
				a.shows("started\nstarted\n", "alloc", "logs", alloc.ID)
			} else {
				must.Eq(t, "started\n", a.berth("alloc", "logs", alloc.ID))
			}
		}
		must.Positive(t, running)
		a.stopEveryJob()
		eventuallyShows(t, "mounts: []", func() string { return fmt.Sprint("mounts: ", a.mounts()) })
	})
}

// fixtureAgent returns an agent that lives in fixtureHome, and uses fixtureToken.
func fixtureAgent(t *testing.T, roles ...string) *agent {
	a := newAgent(localhost(t), roles...)
	a.dir, a.flags = fixtureHome, slices.Concat([]string{"agent", "-config", fixtureHome + "/conf"}, roles)
	for _, dir := range []string{"conf", "cni", "volumes"} {
		must.NoError(t, os.MkdirAll(a.path(dir), 0o755))
	}
	a.configure("base", fixtureConfig)
	a.env = []string{"NOMAD_TOKEN=" + fixtureToken, "DOCKER_HOST=", "TZ=UTC"}
	a.api.SetSecretID(fixtureToken)
	return a
}

func (a *agent) unpack(archive string) { a.succeed("tar", "-xzf", archive, "-C", a.dir) }

func (a *agent) bootstrapFixtureToken() {
	a.berth("acl", "bootstrap", writeFile(a.t, a.path("token"), fixtureToken))
}

func (a *agent) equipFixtureClient() {
	must.NoError(a.t, os.Symlink(testenv.CNIPlugins(a.t), a.path("plugins")))
	a.addPooledNetwork()
	plugin := a.spawn(program("csi-plugin"), "-endpoint", "unix://"+a.path("csi.sock"), "-root", a.path("volumes"), "-node", "one", "-zone", "a")
	eventuallyShows(a.t, "Listening", plugin.output)
}

func readAnswers[T any](t *testing.T, dir string, into *T) {
	text, err := os.ReadFile(filepath.Join(dir, "answers.json"))
	must.NoError(t, err)
	must.NoError(t, json.Unmarshal(text, into))
}

func (a *agent) answer(path string) (body any) {
	a.t.Helper()
	_, err := a.api.Raw().Query(path, &body, nil)
	must.NoError(a.t, err, must.Sprint(path))
	return body
}

// differencesFrom lists what the API no longer says as it did when the fixture was made. It may say more.
func (a *agent) differencesFrom(dir string) (found []string) {
	var recorded map[string]any
	readAnswers(a.t, dir, &recorded)
	must.MapNotEmpty(a.t, recorded)
	for path, want := range recorded {
		found = append(found, losses(path, want, a.answer(path))...)
	}
	return found
}

// losses lists where the JSON value got lacks or contradicts want.
func losses(at string, want, got any) (found []string) {
	wantFields, _ := want.(map[string]any)
	gotFields, isObject := got.(map[string]any)
	wantItems, _ := want.([]any)
	gotItems, _ := got.([]any)
	switch {
	case wantFields != nil && isObject:
		for name, field := range wantFields {
			found = append(found, losses(at+"."+name, field, gotFields[name])...)
		}
	case len(wantItems) > 0 && len(wantItems) == len(gotItems):
		for i, item := range wantItems {
			found = append(found, losses(fmt.Sprintf("%s[%d]", at, i), item, gotItems[i])...)
		}
	case want != nil && !reflect.DeepEqual(want, got):
		found = append(found, fmt.Sprintf("%s was %v and is %v", at, want, got))
	}
	return found
}
