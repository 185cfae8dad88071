package drivers

import (
	"maps"
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/shoenig/test/must"

	"github.com/berth-scheduler/berth/internal/auth/consent"
	"github.com/berth-scheduler/berth/internal/spec/driver/capability"
	"github.com/berth-scheduler/berth/internal/spec/driver/dockerconf"
	"github.com/berth-scheduler/berth/internal/spec/driver/execspec"
	structs "github.com/berth-scheduler/berth/nomad-structs"
)

type block = map[string]any

// policy is a node's configuration, as far as it bears on drivers.
type policy struct {
	CheckedDrivers, ExecCaps, ExecHostModes []string
	Docker                                  dockerconf.Plugin
}

func (p policy) Attributes() consent.Attributes {
	return consent.Policy{
		DeniedUsers: []string{"root", "0"}, CheckedDrivers: p.CheckedDrivers,
		Drivers: []consent.Values{p.Docker.Consent(), execspec.Consent(p.ExecCaps, p.ExecHostModes)},
	}.Attributes()
}

func usualPolicy() policy {
	usual := policy{CheckedDrivers: []string{"exec"}, ExecCaps: capability.Defaults(), Docker: dockerconf.DefaultPlugin()}
	usual.Docker.PidsLimit = 100
	return usual
}

func foresee(task *structs.Task) *Forecast {
	task.Name = "main"
	return Foresee(&structs.Job{Meta: map[string]string{"mode": "host"}}, &structs.TaskGroup{}, task)
}

func container(config block) *structs.Task { return &structs.Task{Driver: "docker", Config: config} }
func program(config block) *structs.Task   { return &structs.Task{Driver: "exec", Config: config} }

func TestWhatANodeMustAllow(t *testing.T) {
	allow := map[string]func(*policy){
		"allow_privileged":           func(p *policy) { p.Docker.AllowPrivileged = true },
		"volumes { enabled = true }": func(p *policy) { p.Docker.VolumesEnabled = true },
		"allow_caps": func(p *policy) {
			p.Docker.AllowCaps = []string{"all"}
			p.ExecCaps = []string{"all"}
		},
		"allow_runtimes":    func(p *policy) { p.Docker.AllowRuntimes = []string{"runsc"} },
		"allow_networks":    func(p *policy) { p.Docker.AllowNetworks = []string{"back*"} },
		"allow_log_drivers": func(p *policy) { p.Docker.AllowLogDrivers = []string{"syslog"} },
		"pids_limit":        func(p *policy) { p.Docker.PidsLimit = 101 },
		"allow_host_modes":  func(p *policy) { p.ExecHostModes = []string{"ipc", "pid"} },
		"user.denylist":     func(p *policy) { p.CheckedDrivers = nil },
	}
	for key, tasks := range map[string][]*structs.Task{
		"allow_privileged": {
			container(block{"privileged": "true"}), container(block{"pid_mode": "host"}), container(block{"ipc_mode": "container:x"}),
			container(block{"uts_mode": "host"}), container(block{"userns_mode": "host"}), container(block{"cgroupns": "host"}),
			container(block{"devices": block{"host_path": "/dev/fuse"}}), container(block{"network_mode": "container:db-1234"}),
			container(block{"mac_address": "02:42:ac:11:00:02"}), container(block{"pid_mode": "${NOMAD_META_mode}"}),
			container(block{"security_opt": []any{"no-new-privileges", "seccomp=unconfined"}}),
			container(block{"security_opt": []any{"seccomp=${DIR}/profile.json"}}), container(block{"security_opt": []any{"apparmor:unconfined"}}),
			container(block{"security_opt": []any{"label=disable"}}), container(block{"security_opt": []any{"no-new-privileges=false"}}),
			{Driver: "docker", CSIPluginConfig: &structs.TaskCSIPluginConfig{Type: "node"}},
		},
		"volumes { enabled = true }": {
			container(block{"volumes": []any{"/srv:/srv"}}), container(block{"volumes": []string{"/srv/${NOMAD_JOB_ID}:/srv"}}),
			container(block{"volumes": []any{"../../other:/srv"}}), container(block{"volumes": []any{"..:/srv"}}),
			container(block{"volumes": []any{"../.draft-main:/srv"}}), container(block{"volumes": []any{"../sibling:/srv"}}),
			container(block{"volumes": []any{"../sibling/etc:/srv"}}), container(block{"volumes": []any{"${NOMAD_TASK_DIR}/a:/a"}}),
			container(block{"mount": block{"type": "bind", "source": "/", "target": "/srv"}}),
			container(block{"mounts": block{"source": "data", "target": "/srv"}}),
			container(block{"volume_driver": "local", "volumes": []any{"data:/srv"}}), container(block{"volume_driver": "nfs"}),
		},
		"allow_caps": {
			container(block{"cap_add": []any{"NET_RAW"}}), container(block{"cap_add": []any{"all"}}), container(block{"ulimit": block{"rtprio": "99"}}),
			program(block{"cap_add": []any{"CAP_SYS_ADMIN"}}), program(block{"cap_add": []any{"all"}}),
		},
		"allow_runtimes":    {container(block{"runtime": "runsc"})},
		"allow_networks":    {container(block{"network_mode": "backend"})},
		"allow_log_drivers": {container(block{"logging": block{"type": "syslog"}}), container(block{"logging": block{"driver": "syslog"}})},
		"pids_limit":        {container(block{"pids_limit": 101})},
		"allow_host_modes": {
			program(block{"pid_mode": "host"}), program(block{"ipc_mode": "host"}),
			{Driver: "exec", Config: block{"pid_mode": "${MODE}"}, Env: map[string]string{"MODE": "${NOMAD_META_mode}"}},
		},
		"user.denylist": {{Driver: "exec", User: "root"}, {Driver: "exec", User: "00"}},
	} {
		for _, task := range tasks {
			policy, needs := usualPolicy(), foresee(task).Needs(nil)
			refusal := policy.Attributes().Refusal(needs)
			must.NotNil(t, refusal, must.Sprint(task.Config))
			must.StrContains(t, refusal.Error(), key)
			allow[key](&policy)
			must.Nil(t, policy.Attributes().Refusal(needs))
		}
	}
}

func TestWhatEveryNodeAllows(t *testing.T) {
	for _, task := range []*structs.Task{
		program(nil), program(block{"pid_mode": "private", "cap_add": []any{"kill"}}), {Driver: "exec", User: "www-data"},
		{Driver: "docker", User: "root"}, {Driver: "raw_exec", User: "root"},
		{Driver: "docker", CSIPluginConfig: &structs.TaskCSIPluginConfig{Type: "controller"}},
		container(block{"security_opt": []any{"no-new-privileges:true"}, "cgroupns": "private", "pids_limit": 100, "runtime": "runc"}),
		container(block{"network_mode": "host", "logging": block{"type": "local"}, "ulimit": block{"nofile": "65536"}}),
		container(block{"network_mode": "container:app-${NOMAD_ALLOC_ID}", "mount": block{"type": "tmpfs", "target": "/tmp"}}),
		container(block{"volumes": []any{".:/a", "local/a.conf:/b", "../alloc/data:/c", "../sibling/local/d:/d", "/data/alloc/${NOMAD_ALLOC_ID}/alloc:/e"}}),
		// Only the node can check these.
		container(block{"volumes": []any{"${DIR}/a:/a"}, "runtime": "${RUNTIME}", "network_mode": "${NET}", "cap_add": []any{"${CAP}"}}),
		program(block{"cap_add": []any{"${CAP}"}, "pid_mode": "${MODE}"}),
	} {
		must.Nil(t, usualPolicy().Attributes().Refusal(foresee(task).Needs(nil)))
	}
}

func TestTheNodeChecksWhatLooksLikeAReference(t *testing.T) {
	task := consent.Task{Name: "main", Driver: "docker", AllocID: "a1", Config: block{"network_mode": "${NET}"}}
	must.NotNil(t, usualPolicy().Attributes().Refusal(Needs(task)))
}

// A key that is added to a driver must be checked here.
func TestEveryDockerKeyIsChecked(t *testing.T) {
	ownAffair := strings.Fields(`image image_pull_timeout force_pull load auth auth_soft_fail entrypoint command args work_dir init interactive tty
		labels healthchecks network_aliases ipv4_address ipv6_address advertise_ipv6_address ports port_map hostname extra_hosts dns_servers
		dns_search_domains dns_options readonly_rootfs shm_size storage_opt cap_drop group_add sysctl cpu_hard_limit cpu_cfs_period cpuset_cpus
		memory_hard_limit oom_score_adj container_exists_attempts isolation`)
	var keys []string
	for field := range reflect.TypeFor[dockerconf.Task]().Fields() {
		keys = append(keys, field.Tag.Get("key"))
	}
	must.SliceContainsAll(t, keys, slices.Concat(dockerconf.Spec.ConsentKeys, ownAffair))
}

// The names are attributes of stored nodes, which servers of every version read.
func TestEverySettingIsReported(t *testing.T) {
	var want []string
	for name := range strings.FieldsSeq(`driver.allowlist driver.denylist allow_cni_args eni.allow_security_groups eni.allow_subnets
		template.function_denylist exec.user.denylist exec.allow_caps exec.allow_host_modes raw_exec.user.denylist docker.user.denylist
		docker.allow_privileged docker.volumes.enabled docker.allow_caps docker.allow_runtimes docker.allow_networks
		docker.allow_log_drivers docker.pids_limit`) {
		want = append(want, "consent."+name)
	}
	must.SliceContainsAll(t, want, slices.Collect(maps.Keys(consent.Policy{}.Attributes())))
}

func TestANodeOfTheFirstReleaseKeepsItsJobs(t *testing.T) {
	for _, task := range []*structs.Task{
		program(block{"pid_mode": "host"}), {Driver: "exec", User: "root"}, container(block{"cgroupns": "host", "cap_add": []any{"net_raw"}}),
	} {
		must.Nil(t, consent.Attributes{}.Refusal(foresee(task).Needs(nil)))
	}
	needs := foresee(container(block{"privileged": true})).Needs(nil)
	must.NotNil(t, consent.Attributes{}.Refusal(needs))
	must.Nil(t, consent.Attributes{"driver.docker.privileged.enabled": "true"}.Refusal(needs))
}
