package docker

import (
	"os"
	"strings"
	"testing"

	"github.com/shoenig/test/must"

	"github.com/berth-scheduler/berth/client/internal/alloc/allocdir"
	"github.com/berth-scheduler/berth/client/internal/driver"
	"github.com/berth-scheduler/berth/internal/spec/driver/dockerconf"
)

func TestGroupSharesItsHostsFile(t *testing.T) {
	dir := t.TempDir()
	shared := allocdir.Dir(dir).Hosts()
	start := func(task string, extra ...any) string {
		config, err := dockerconf.Decode(map[string]any{"image": "app", "extra_hosts": extra})
		must.NoError(t, err)
		p := &plan{config: config, filesDir: t.TempDir(), task: &driver.Task{
			Name: task, AllocDir: dir, Hostname: "group", Env: map[string]string{"NOMAD_ALLOC_IP": "10.0.0.1"}, Progress: func(string) {},
		}}
		path, err := p.writeHosts()
		must.NoError(t, err)
		return path
	}
	addresses := func(path, name string) string {
		text, err := os.ReadFile(path)
		must.NoError(t, err)
		var all []string
		for _, address := range parseHosts(string(text))[hostKey{name: name, ipv4: true}] {
			all = append(all, address.String())
		}
		return strings.Join(all, " ")
	}

	must.Eq(t, shared, start("init", "db:10.0.0.2"))
	mounted, err := os.Stat(shared)
	must.NoError(t, err)
	must.NoError(t, appendHosts(shared, "10.0.0.3 written"))
	must.Eq(t, shared, start("web", "cache:10.0.0.4"))
	// A restart replaces the task's own lines, and no others.
	must.Eq(t, shared, start("init", "db:10.0.0.55"))
	for name, want := range map[string]string{
		"localhost": "127.0.0.1", "group": "10.0.0.1", "db": "10.0.0.55", "written": "10.0.0.3", "cache": "10.0.0.4",
	} {
		must.Eq(t, want, addresses(shared, name))
	}

	own := start("other", "db:10.0.0.6")
	must.StrHasPrefix(t, "10.0.0.6", addresses(own, "db"))
	must.Eq(t, "10.0.0.3", addresses(own, "written"))
	must.Eq(t, "10.0.0.55", addresses(shared, "db"))
	current, err := os.Stat(shared)
	must.NoError(t, err)
	must.True(t, os.SameFile(mounted, current))
}
