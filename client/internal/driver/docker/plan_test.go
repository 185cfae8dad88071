package docker

import (
	"maps"
	"net/netip"
	"os"
	"path/filepath"
	"testing"

	"github.com/moby/moby/api/types/network"
	"github.com/shoenig/test/must"

	"github.com/berth-scheduler/berth/client/internal/alloc/allocdir"
	"github.com/berth-scheduler/berth/client/internal/driver"
	"github.com/berth-scheduler/berth/internal/spec/driver/dockerconf"
	structs "github.com/berth-scheduler/berth/nomad-structs"
)

type block = map[string]any

func newPlan(t *testing.T, settings block) *plan {
	dir := allocdir.Dir(t.TempDir())
	must.NoError(t, dir.Build([]string{"main"}))
	all := block{"image": "app:1"}
	maps.Copy(all, settings)
	config, err := dockerconf.Decode(all)
	must.NoError(t, err)
	return &plan{
		plugin: new(dockerconf.DefaultPlugin()), daemon: &daemonFacts{cores: 4, limitsSwap: true}, config: config,
		task: &driver.Task{
			Name: "main", JobID: "web", AllocID: "a1", AllocDir: string(dir), TaskDir: dir.Task("main"), Env: map[string]string{},
			Resources: driver.Resources{CPU: 500, NodeCPU: 8000, MemoryMB: 64},
		},
	}
}

func (p *plan) complete() error {
	if err := p.build(map[string]string{nodeLabel: "n1"}, &structs.Node{Name: "one"}); err != nil {
		return err
	}
	return p.addMounts()
}

func TestLinksOutOfTheAllocationNeedConsent(t *testing.T) {
	for _, config := range []block{
		{"volumes": []any{"local/out/new:/srv"}}, {"mount": block{"type": "bind", "source": "local/out", "target": "/srv"}},
		{"volumes": []any{"local/up:/srv"}}, {"volumes": []any{"/srv/a1/alloc:/srv"}},
	} {
		p := newPlan(t, config)
		must.NoError(t, os.Symlink(t.TempDir(), filepath.Join(p.task.TaskDir, "local", "out")))
		must.NoError(t, os.Symlink("../..", filepath.Join(p.task.TaskDir, "local", "up")))
		must.ErrorContains(t, p.complete(), "is not allowed on this node: set volumes { enabled = true }")
		p.plugin.VolumesEnabled = true
		must.NoError(t, p.complete())
	}
}

func TestAContainerHasItsOwnCgroupNamespace(t *testing.T) {
	p := newPlan(t, nil)
	must.NoError(t, p.complete())
	must.True(t, p.host.CgroupnsMode.IsPrivate())
}

func TestSeccompProfileIsReadFromItsFile(t *testing.T) {
	const profile = `{"defaultAction": "SCMP_ACT_ALLOW"}`
	p := newPlan(t, block{"security_opt": []any{"seccomp=local/profile.json"}})
	must.NoError(t, os.WriteFile(filepath.Join(p.task.TaskDir, "local", "profile.json"), []byte(profile), 0o600))
	must.NoError(t, p.complete())
	must.Eq(t, []string{"seccomp=" + profile}, p.host.SecurityOpt)
}

func TestMountsWithinTheAllocation(t *testing.T) {
	p := newPlan(t, block{"volumes": []any{"../alloc/data/new:/data:ro", "tmp:/local/"}})
	p.plugin.SELinuxLabel = "z"
	must.NoError(t, p.complete())
	dir, err := filepath.EvalSymlinks(p.task.AllocDir)
	must.NoError(t, err)
	must.Eq(t, []string{dir + "/alloc:/alloc:z", dir + "/main/secrets:/secrets:z", dir + "/alloc/data/new:/data:ro,z", dir + "/main/tmp:/local/:z"}, p.host.Binds)
}

func TestCapabilities(t *testing.T) {
	p := newPlan(t, block{"cap_add": []any{"net_raw"}, "cap_drop": []any{"kill"}})
	p.plugin.AllowCaps = []string{"chown", "kill", "net_raw", "sys_time"}
	must.NoError(t, p.complete())
	must.Eq(t, [][]string{{"all"}, {"net_raw", "chown"}}, [][]string{p.host.CapDrop, p.host.CapAdd})
}

func TestLimits(t *testing.T) {
	p := newPlan(t, block{"cpu_hard_limit": true})
	p.plugin.PidsLimit = 100
	must.NoError(t, p.complete())
	must.Eq(t, []int64{500, 100_000, 25_000, 100}, []int64{p.host.CPUShares, p.host.CPUPeriod, p.host.CPUQuota, *p.host.PidsLimit})

	for most, want := range map[int64][]int64{0: {64 << 20, 64 << 20, 0}, 128: {128 << 20, 128 << 20, 64 << 20}, -1: {0, 0, 64 << 20}} {
		p := newPlan(t, nil)
		p.task.Resources.MemoryMaxMB = most
		must.NoError(t, p.complete())
		must.Eq(t, want, []int64{p.host.Memory, p.host.MemorySwap, p.host.MemoryReservation})
	}
}

func TestPublishedPorts(t *testing.T) {
	p := newPlan(t, block{"ports": []any{"http"}, "port_map": block{"old-db": 5432}})
	host := []netip.Addr{netip.MustParseAddr("10.0.0.1")}
	p.task.Ports = []structs.AllocatedPort{
		{Label: "http", Value: 20000, To: 80, HostIPs: host}, {Label: "unlisted", Value: 20001, HostIPs: host},
		{Label: "old-db", Value: 20002, Task: "main", HostIPs: host}, {Label: "own", Value: 20003, Task: "main", HostIPs: host},
		{Label: "http", Value: 20004, Task: "other", HostIPs: host},
	}
	must.NoError(t, p.complete())
	must.MapLen(t, 6, p.host.PortBindings)
	for inner, outer := range map[string]string{"80/tcp": "20000", "80/udp": "20000", "5432/tcp": "20002", "20003/tcp": "20003"} {
		must.Eq(t, []network.PortBinding{{HostIP: host[0], HostPort: outer}}, p.host.PortBindings[network.MustParsePort(inner)])
	}
	must.Eq(t, []string{"NOMAD_PORT_old_db=5432"}, p.container.Env)
}

func TestLabels(t *testing.T) {
	p := newPlan(t, block{"labels": block{"team": "a", nodeLabel: "another"}})
	p.plugin.ExtraLabels = []string{"job_*", "node_name"}
	must.NoError(t, p.complete())
	must.Eq(t, map[string]string{
		"team": "a", nodeLabel: "n1", nomadLabels + "alloc_id": "a1", nomadLabels + "job_id": "web", nomadLabels + "node_name": "one",
	}, p.container.Labels)
}

func TestFindCgroup(t *testing.T) {
	for memberships, want := range map[string]string{
		"9:pids:/docker/abc\n0::/\n":                     "/docker/abc",
		"0::/system.slice/docker-abc.scope/init.scope\n": "/system.slice/docker-abc.scope",
		"0::/user.slice\n":                               "",
	} {
		must.Eq(t, want, findCgroup(memberships, "abc"))
	}
}

func TestTheDefaultHostnameIsNeverANumber(t *testing.T) {
	p := newPlan(t, nil)
	p.task.AllocID = "92175764-1234-4c55-9d52-8f1f0e6f4a11"
	must.Eq(t, "92175764-1234", p.hostname())
}
