package dockerconf_test

import (
	"encoding/json"
	"net/netip"
	"testing"
	"time"

	"github.com/shoenig/test/must"

	"github.com/berth-scheduler/berth/internal/spec/driver"
	"github.com/berth-scheduler/berth/internal/spec/driver/capability"
	"github.com/berth-scheduler/berth/internal/spec/driver/dockerconf"
	"github.com/berth-scheduler/berth/internal/spec/jobfile"
	structs "github.com/berth-scheduler/berth/nomad-structs"
)

// block parses a config block, and sends it through JSON as a job's journey does.
func block(t *testing.T, text string) (config map[string]any) {
	t.Helper()
	file, err := jobfile.Parse(t.Context(), jobfile.Input{Source: []byte("job \"j\" {\ntask \"t\" {\ndriver = \"docker\"\nconfig {\n" + text + "\n}\n}\n}")})
	must.NoError(t, err)
	encoded, err := json.Marshal(file.Job.TaskGroups[0].Tasks[0].Config)
	must.NoError(t, err)
	must.NoError(t, json.Unmarshal(encoded, &config))
	return config
}

func check(config map[string]any) (problems []driver.Problem) {
	return dockerconf.Spec.Check(&structs.TaskGroup{}, &structs.Task{Config: config, Resources: &structs.Resources{}})
}

func TestBlocksAndAttributesMeanTheSame(t *testing.T) {
	blocks, err := dockerconf.Decode(block(t, `image = "https://registry.test:5000/app"
		image_pull_timeout = "10m"
		force_pull = "true"
		args = ["-p", 80, ""]
		cap_add = ["CAP_NET_ADMIN"]
		dns_servers = ["10.0.0.1"]
		volumes = ["local/a:/a:ro,z"]
		labels { a = 1 }
		labels { b = "2" }
		port_map { http = "8080" }
		ulimit { nofile = "1024:2048" }
		auth { username = "u" }
		mount {
		  target = "/data"
		  volume_options {
		    driver_config {
		      options { type = "nfs" }
		    }
		  }
		}`))
	must.NoError(t, err)
	attributes, err := dockerconf.Decode(block(t, `image = "registry.test:5000/app:latest"
		image_pull_timeout = "600s"
		force_pull = true
		args = ["-p", "80", ""]
		cap_add = ["net_admin"]
		dns_servers = ["10.0.0.1"]
		volumes = ["local/a:/a:ro,z"]
		labels = { a = "1", b = 2 }
		port_map = [{ http = 8080 }]
		ulimit = { nofile = "1024:2048" }
		auth = { username = "u" }
		mount = [{ target = "/data", volume_options = { driver_config = { options = [{ type = "nfs" }] } } }]`))
	must.NoError(t, err)

	want := &dockerconf.Task{
		Image:            dockerconf.Image{Name: "registry.test:5000/app:latest", Registry: "registry.test:5000", Moving: true},
		ImagePullTimeout: 10 * time.Minute, ForcePull: true, Args: []string{"-p", "80", ""}, CapAdd: []capability.Name{"net_admin"},
		DNSServers: []netip.Addr{netip.MustParseAddr("10.0.0.1")}, Labels: map[string]string{"a": "1", "b": "2"},
		Volumes: []dockerconf.Volume{{Source: "local/a", Target: "/a", Options: []string{"ro", "z"}}},
		PortMap: map[string]uint16{"http": 8080}, Ulimit: map[string]dockerconf.Ulimit{"nofile": {Soft: 1024, Hard: 2048}},
		Auth: dockerconf.Auth{Username: "u"}, Mount: []dockerconf.Mount{{Target: "/data"}},
	}
	want.Mount[0].Volume.Driver.Options = map[string]string{"type": "nfs"}
	must.Eq(t, want, blocks)
	must.Eq(t, want, attributes)
}

func TestMistakesNameTheRemedy(t *testing.T) {
	for text, want := range map[string]string{
		`port = ["http"]`:                          `did you mean "ports"?`,
		`env { A = "b" }`:                          `to an "env" block`,
		`auth { pasword = "x" }`:                   `"auth.pasword" does not exist: did you mean "password"?`,
		`args = "-v"`:                              "takes a list",
		`command = ["a"]`:                          "takes a single value",
		`labels = "a"`:                             "takes a block",
		`privileged = "yes"`:                       "write true or false",
		`image_pull_timeout = 10`:                  `such as "10m"`,
		`port_map { http = 70000 }`:                "from 0 to 65535",
		`shm_size = -1`:                            "whole number",
		`cap_add = ["net_admn"]`:                   `did you mean "net_admin"?`,
		`volumes = ["/data"]`:                      "source:/path/in/container",
		`volumes = [""]`:                           "empty item",
		`extra_hosts = ["a\nb:10.0.0.1"]`:          "name:address",
		`extra_hosts = ["db"]`:                     "name:address",
		`dns_servers = ["dns.test"]`:               `"dns_servers" cannot be "dns.test"`,
		`mount { type = "nfs" }`:                   "use bind, volume, tmpfs",
		`mount { source = "a" }`:                   `"mount.target" is required`,
		`devices = [{ container_path = "/d" }]`:    `"devices.host_path" is required`,
		`ipv4_address = "10.0.0.2"`:                "name one in network_mode",
		"network_mode=\"container:a\"\nhostname=1": "remove hostname",
	} {
		problems := check(block(t, "image = \"a\"\n"+text))
		must.Len(t, 1, problems, must.Sprint(text))
		must.StrContains(t, problems[0].Message, want)
	}
	for text, want := range map[string]string{``: "is required", `image = "App:1"`: "must be lowercase"} {
		_, err := dockerconf.Decode(block(t, text))
		must.ErrorContains(t, err, want)
	}
}

func TestReferencesWaitForTheNode(t *testing.T) {
	config := block(t, `image = "app:${meta.version}"
		dns_servers = ["${attr.unique.network.ip-address}"]
		privileged = "${meta.trusted}"`)
	problems := check(config)
	must.SliceEmpty(t, problems)
	_, err := dockerconf.Decode(config)
	must.ErrorContains(t, err, `"image" cannot be "app:${meta.version}"`)
}
