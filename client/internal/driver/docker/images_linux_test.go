package docker

import (
	"encoding/base64"
	"fmt"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/shoenig/test"
	"github.com/shoenig/test/must"

	"github.com/berth-scheduler/berth/internal/spec/driver/dockerconf"
	"github.com/berth-scheduler/berth/internal/testenv/dockertest"
)

func TestImages(t *testing.T) {
	daemon := startDaemon(t)
	if daemon == nil {
		return
	}
	for name, test := range map[string]func(*testing.T, *dockertest.Daemon, *dockertest.Registry){
		"login": testLogin, "policy": testPullPolicy, "shared": testSharedPull, "stalled": testStalledPull,
		"namespaces": testLoginsOfNamespaces, "archives": testArchivesOfNamespaces, "load": testLoad, "collect": testCollect,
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

func (j *job) in(namespace string) *job {
	j.Namespace = namespace
	return j
}

func testLoginsOfNamespaces(t *testing.T, daemon *dockertest.Daemon, registry *dockertest.Registry) {
	file := filepath.Join(t.TempDir(), "config.json")
	must.NoError(t, os.WriteFile(file, fmt.Appendf(nil, `{"auths": {%q: {"username": %q, "password": %q}}}`,
		registry.Address, dockertest.Username, dockertest.Password), 0o600))
	n := newNode(t, daemon, func(p *dockerconf.Plugin) {
		p.AuthConfig = file
		p.AuthNamespaces = []string{"prod*"}
	})
	image, noLogin := registry.Publish("theirs", "1", "theirs"), map[string]any{"auth": nil}
	must.Eq(t, "theirs\n", n.pulling(image, noLogin).in("prod").output())

	n.reopen()
	id, digest, _ := strings.Cut(daemon.Docker("inspect", "--format", "{{.Id}} {{index .RepoDigests 0}}", image), " ")
	for _, name := range []string{image, digest} {
		must.ErrorContains(t, n.pulling(name, noLogin).in("dev").tryStart(), "no basic auth credentials")
	}
	must.ErrorContains(t, n.pulling(id, noLogin).in("dev").tryStart(), "cannot be pulled by its ID")
	must.Eq(t, "theirs\n", n.pulling(image, noLogin).in("prod").output())
	must.Eq(t, "theirs\n", n.pulling(id, noLogin).in("prod").output())
	must.Eq(t, 1, registry.Pulls())

	must.Eq(t, "theirs\n", n.pulling(digest, nil).in("test").output())

	// A login of its own will do, and leaves the other namespace its version.
	registry.Publish("theirs", "1", "newer")
	must.Eq(t, "newer\n", n.pulling(image, nil).in("dev").output())
	must.Eq(t, "theirs\n", n.pulling(image, noLogin).in("prod").output())

	// An agent died as its pull ended.
	orphan := registry.Publish("orphan", "1", "orphan")
	n.images.beginFetch(orphan, "")
	must.NoError(t, n.images.pulls.pull(t.Context(), orphan, login{Username: dockertest.Username, Password: dockertest.Password}, func(string) {}))
	n.reopen()
	for range 2 {
		must.ErrorContains(t, n.pulling(orphan, noLogin).in("dev").tryStart(), "no basic auth credentials")
	}
}

func testArchivesOfNamespaces(t *testing.T, daemon *dockertest.Daemon, _ *dockertest.Registry) {
	const image = "localhost/contested:1"
	n, archives := newNode(t, daemon, nil), map[string]string{}
	for _, namespace := range []string{"prod", "dev"} {
		daemon.Import(image, "ENV OWNER="+namespace)
		archives[namespace] = filepath.Join(t.TempDir(), "image.tar")
		daemon.Docker("save", "--output", archives[namespace], image)
		daemon.Docker("rmi", image)
	}
	must.NoError(t, exec.Command("gzip", archives["dev"]).Run())
	archives["dev"] += ".gz"
	daemon.Import(image, "ENV OWNER=node")
	loading := func(namespace, name string) *job {
		j := n.job("echo $OWNER", map[string]any{"image": name, "load": "image"}).in(namespace)
		must.NoError(t, os.Link(archives[namespace], j.local("image")))
		return j
	}
	for _, namespace := range []string{"prod", "dev", "prod"} {
		must.Eq(t, namespace+"\n", loading(namespace, image).output())
	}
	must.Eq(t, "node\n", n.job("echo $OWNER", map[string]any{"image": image}).in("other").output())
	must.ErrorContains(t, loading("dev", "localhost/absent:1").tryStart(), "does not have the image localhost/absent:1")

	daemon.Docker("rmi", image)
	must.Eq(t, "dev\n", n.job("echo $OWNER", map[string]any{"image": image}).in("dev").output())
	n.config.ImageDelay = 0
	n.reopen()
	n.images.collect(t.Context(), n.config.ImageDelay)
	must.MapEmpty(t, n.images.fetched)
	must.MapEmpty(t, n.images.access.Granted)
}

func testCollect(t *testing.T, daemon *dockertest.Daemon, registry *dockertest.Registry) {
	n := newNode(t, daemon, func(p *dockerconf.Plugin) { p.ImageDelay = time.Hour })
	unused := registry.Publish("unused", "1", "unused")
	used := registry.Publish("used", "1", "used")
	named := registry.Publish("named", "1", "named")
	n.pulling(unused, nil).output()
	n.pulling(named, nil).output()
	daemon.Docker("tag", named, "localhost/mine:1")
	n.pulling(used, nil).start()
	daemon.Import("localhost/built:1")
	n.pulling("localhost/built:1", nil).output()
	present := func(image string) bool { return daemon.Docker("images", "--quiet", image) != "" }

	n.images.collect(t.Context(), n.config.ImageDelay)
	must.True(t, present(unused))
	n.reopen()
	n.DropCache(t.Context())
	for image, want := range map[string]bool{unused: false, used: true, named: false, "localhost/mine:1": true, "localhost/built:1": true} {
		must.Eq(t, want, present(image), must.Sprint(image))
	}
	must.MapLen(t, 1, n.images.fetched)
}
