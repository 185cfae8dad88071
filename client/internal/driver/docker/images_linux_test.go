package docker

import (
	"encoding/base64"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"sync"
	"testing"
	"time"

	"github.com/shoenig/test"
	"github.com/shoenig/test/must"

	"github.com/berth-scheduler/berth/internal/dockerconf"
	"github.com/berth-scheduler/berth/internal/testenv/dockertest"
)

func TestImages(t *testing.T) {
	daemon := startDaemon(t)
	if daemon == nil {
		return
	}
	for name, test := range map[string]func(*testing.T, *dockertest.Daemon, *dockertest.Registry){
		"login": testLogin, "policy": testPullPolicy, "shared": testSharedPull, "stalled": testStalledPull,
		"load": testLoad, "collect": testCollect,
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			test(t, daemon.For(t), dockertest.NewRegistry(t))
		})
	}
}

// pulling is a job that prints its image's mark, and has the registry's login.
func (n *node) pulling(image string, config map[string]any) *job {
	j := n.job("cat /mark", map[string]any{
		"image": image, "auth": []any{map[string]any{"username": dockertest.Username, "password": dockertest.Password}},
	})
	maps.Copy(j.Config, config)
	return j
}

func testLogin(t *testing.T, daemon *dockertest.Daemon, registry *dockertest.Registry) {
	file := filepath.Join(t.TempDir(), "config.json")
	n := newNode(t, daemon, func(p *dockerconf.Plugin) { p.AuthConfig = file })
	image := registry.Publish("private", "1", "secret")
	must.ErrorContains(t, n.pulling(image, map[string]any{"auth": nil}).tryStart(), "find the login for "+registry.Address)
	must.ErrorContains(t, n.pulling(image, map[string]any{"auth": nil, "auth_soft_fail": true}).tryStart(), "no basic auth credentials")
	must.ErrorContains(t, n.pulling(image, map[string]any{"auth": map[string]any{"username": "u", "password": "p"}}).tryStart(), "unauthorized")
	must.ErrorContains(t, n.pulling(image+"0", nil).tryStart(), "manifest unknown")

	pair := base64.StdEncoding.EncodeToString([]byte(dockertest.Username + ":" + dockertest.Password))
	must.NoError(t, os.WriteFile(file, fmt.Appendf(nil, `{"auths": {"http://%s/v2/": {"auth": %q}}}`, registry.Address, pair), 0o600))
	must.Eq(t, "secret\n", n.pulling(image, map[string]any{"auth": nil}).output())
}

func testPullPolicy(t *testing.T, daemon *dockertest.Daemon, registry *dockertest.Registry) {
	n := newNode(t, daemon, nil)
	fixed, latest := registry.Publish("app", "1", "old"), registry.Publish("app", "latest", "old")
	must.Eq(t, "old\n", n.pulling(fixed, nil).output())
	must.Eq(t, "old\n", n.pulling(latest, nil).output())
	registry.Publish("app", "1", "new")
	registry.Publish("app", "latest", "new")
	must.Eq(t, "old\n", n.pulling(fixed, nil).output())
	must.Eq(t, "new\n", n.pulling(fixed, map[string]any{"force_pull": "true"}).output())
	must.Eq(t, "new\n", n.pulling(latest, nil).output())
}

func testSharedPull(t *testing.T, daemon *dockertest.Daemon, registry *dockertest.Registry) {
	n := newNode(t, daemon, nil)
	image := registry.Publish("shared", "1", "shared")
	release := registry.Stall()
	defer release()
	var first, others sync.WaitGroup
	stopped, patient := n.pulling(image, nil), []*job{n.pulling(image, nil), n.pulling(image, nil)}
	first.Go(func() { test.NoError(t, stopped.tryStart()) })
	eventually(t, "the pull", func() bool { return registry.Pulls() > 0 })
	for _, j := range patient {
		others.Go(func() { test.NoError(t, j.tryStart()) })
	}
	for _, j := range patient {
		j.awaitEvent("0 of 1 layers complete")
	}
	// The task that began the pull leaves, and the pull goes on for the others.
	must.NoError(t, n.Stop(t.Context(), stopped.AllocID, "", time.Second))
	first.Wait()
	must.True(t, stopped.wait().Stopped)
	release()
	others.Wait()
	for _, j := range patient {
		must.Eq(t, "shared\n", j.output())
	}
	must.Eq(t, 1, registry.Pulls())
}

func testStalledPull(t *testing.T, daemon *dockertest.Daemon, registry *dockertest.Registry) {
	image := registry.Publish("stalled", "1", "stalled")
	defer registry.Stall()()
	must.ErrorContains(t, newNode(t, daemon, nil).pulling(image, map[string]any{"image_pull_timeout": "300ms"}).tryStart(), "raise image_pull_timeout")
	n := newNode(t, daemon, func(p *dockerconf.Plugin) { p.PullActivityTimeout = 300 * time.Millisecond })
	must.ErrorContains(t, n.pulling(image, nil).tryStart(), "raise pull_activity_timeout")
}

func testLoad(t *testing.T, daemon *dockertest.Daemon, _ *dockertest.Registry) {
	const image = "localhost/saved:1"
	j := newNode(t, daemon, nil).job("cat /mark", map[string]any{"image": image, "load": "image.tar"})
	must.ErrorContains(t, j.tryStart(), "no such file")
	daemon.Import(image)
	daemon.Docker("save", "--output", j.local("image.tar"), image)
	daemon.Docker("rmi", image)
	must.Eq(t, image+"\n", j.output())
}

func testCollect(t *testing.T, daemon *dockertest.Daemon, registry *dockertest.Registry) {
	n := newNode(t, daemon, func(p *dockerconf.Plugin) { p.ImageDelay = time.Hour })
	unused, used, named := registry.Publish("unused", "1", "unused"), registry.Publish("used", "1", "used"), registry.Publish("named", "1", "named")
	n.pulling(unused, nil).output()
	n.pulling(named, nil).output()
	daemon.Docker("tag", named, "localhost/mine:1")
	n.pulling(used, nil).start()
	daemon.Import("localhost/built:1")
	n.pulling("localhost/built:1", nil).output()
	present := func(image string) bool { return daemon.Docker("images", "--quiet", image) != "" }

	n.images.collect(t.Context())
	must.True(t, present(unused))
	n.config.ImageDelay = 0
	n.reopen()
	n.images.collect(t.Context())
	for image, want := range map[string]bool{unused: false, used: true, named: false, "localhost/mine:1": true, "localhost/built:1": true} {
		must.Eq(t, want, present(image), must.Sprint(image))
	}
	must.MapLen(t, 1, n.images.fetched)
}
