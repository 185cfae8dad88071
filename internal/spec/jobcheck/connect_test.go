package jobcheck

import (
	"encoding/json"
	"fmt"
	"testing"

	"github.com/shoenig/test"
	"github.com/shoenig/test/must"

	"github.com/berth-scheduler/berth/internal/feature"
	structs "github.com/berth-scheduler/berth/nomad-structs"
)

// connectJob has a service "api" on port 9001 with more fields, given as JSON.
func connectJob(t *testing.T, fields string) *structs.Job {
	var job structs.Job
	must.NoError(t, json.Unmarshal(fmt.Appendf(nil, `{"ID": "j", "TaskGroups": [{"Name": "g",
		"Networks": [{"Mode": "bridge", "DynamicPorts": [{"Label": "metrics", "To": -1}]}],
		"Services": [{"Name": "api", "PortLabel": "9001", %s}],
		"Tasks": [{"Name": "t", "Driver": "raw_exec", "Config": {"command": "true"}}]}]}`, fields), &job))
	return &job
}

func withProxy(fields string) string {
	return `"Connect": {"SidecarService": {"Proxy": {` + fields + `}}}`
}

func withUpstream(fields string) string {
	return withProxy(`"Upstreams": [{"DestinationName": "db", "LocalBindPort": 5432, ` + fields + `}]`)
}

func TestConnectIsAcceptedForClientsOfLevel2(t *testing.T) {
	for _, fields := range []string{
		`"Connect": {"SidecarService": {"DisableDefaultTCPCheck": true}}`,
		withProxy(`"TransparentProxy": {}, "LocalServicePort": 80, "LocalServiceAddress": "127.0.0.2", "Upstreams": [null]`),
		withProxy(`"Expose": {"Paths": [null, {"Path": "/metrics", "Protocol": "http", "LocalPathPort": 9102, "ListenerPort": "metrics"}]}`),
		withUpstream(`"MeshGateway": {}, "DestinationNamespace": "prod", "Datacenter": "dc2", "DestinationType": "service"`),
	} {
		job := connectJob(t, fields)
		warnings, err := Admit(job)
		test.NoError(t, err)
		test.SliceEmpty(t, warnings)
		test.Eq(t, feature.Need{Level: 2, Field: "Service.Connect"}, feature.Needs(job.TaskGroups[0]))
	}
}

func TestSettingsOfAProxyThatCannotMatterAreWarnedOf(t *testing.T) {
	for want, fields := range map[string]string{
		`"sidecar_task" block`: `"Connect": {"SidecarService": {}, "SidecarTask": {"Resources": {"CPU": 64}}}`,
		`"tags" setting`:       `"Connect": {"SidecarService": {"Tags": ["a"]}}`,
		`"protocol" setting`:   withProxy(`"Config": {"protocol": "http"}`),
		`"transparent_proxy"`:  withProxy(`"TransparentProxy": {"UID": "101"}`),
	} {
		warnings, err := Admit(connectJob(t, fields))
		must.NoError(t, err)
		must.Len(t, 1, warnings)
		test.StrContains(t, warnings[0].Error(), want)
	}
}

func TestConnectThatCannotBeObeyedIsRefusedByName(t *testing.T) {
	for want, fields := range map[string]string{
		`"gateway" block`:            `"Connect": {"Gateway": {"Mesh": {}}}`,
		`"native" Connect`:           `"Connect": {"Native": true}`,
		`needs a "sidecar_service"`:  `"Connect": {}`,
		`"config" block of a sidec`:  `"Connect": {"SidecarService": {}, "SidecarTask": {"Config": {"image": "envoy"}}}`,
		`"envoy_tracing_json" is a`:  withProxy(`"Config": {"envoy_tracing_json": "{}"}`),
		`local_service_port must be`: withProxy(`"LocalServicePort": 70000`),
		`local_service_address must`: withProxy(`"LocalServiceAddress": "10.0.0.1"`),
		`none named "nope"`:          withProxy(`"Expose": {"Paths": [{"Path": "/m", "ListenerPort": "nope"}]}`),
		`starts with a slash`:        withProxy(`"Expose": {"Paths": [{"ListenerPort": "metrics"}]}`),
		`no destination_name`:        withProxy(`"Upstreams": [{"LocalBindPort": 1}]`),
		`no local_bind_port`:         withProxy(`"Upstreams": [{"DestinationName": "db"}]`),
		`both have local_bind_port`:  withUpstream(`"Datacenter": ""}, {"DestinationName": "cache", "LocalBindPort": 5432`),
		`"limits" is a setting`:      withUpstream(`"Config": {"limits": {}}`),
		`"destination_peer"`:         withUpstream(`"DestinationPeer": "eu"`),
		`"destination_partition"`:    withUpstream(`"DestinationPartition": "a"`),
		`"prepared_query" needs`:     withUpstream(`"DestinationType": "prepared_query"`),
		`"mesh_gateway" block`:       withUpstream(`"MeshGateway": {"Mode": "local"}`),
		`"local_bind_socket_path"`:   withUpstream(`"LocalBindSocketPath": "/alloc/db.sock"`),
		`local_bind_address must`:    withUpstream(`"LocalBindAddress": "0.0.0.0"`),
	} {
		_, err := Admit(connectJob(t, fields))
		test.ErrorContains(t, err, want)
	}
	job := connectJob(t, withProxy(""))
	job.TaskGroups[0].Networks = nil
	_, err := Admit(job)
	must.ErrorContains(t, err, `add network { mode = "bridge" }`)
}

func TestJobAsNomadExportsItLosesItsProxy(t *testing.T) {
	job := connectJob(t, withProxy("")+`, "Checks": [
		{"Type": "http", "Path": "/", "PortLabel": "connect-proxy-api", "Interval": 5000000000, "Timeout": 1000000000},
		{"Type": "http", "Path": "/m?all", "PortLabel": "metrics", "Expose": true, "Interval": 5000000000, "Timeout": 1000000000}]`)
	group := job.TaskGroups[0]
	group.Networks[0].DynamicPorts = append(group.Networks[0].DynamicPorts, structs.Port{Label: "connect-proxy-api", To: -1})
	group.Constraints = []*structs.Constraint{{LTarget: "${attr.plugins.cni.version.consul-cni}", Operand: "semver", RTarget: ">= 1.4.2"}}
	group.Tasks = append(group.Tasks, &structs.Task{Name: "connect-proxy-api", Kind: "connect-proxy:api", Driver: "docker"})
	for range 2 {
		_, err := Admit(job)
		must.NoError(t, err)
		must.Len(t, 1, group.Tasks)
		must.Len(t, 1, group.Networks[0].DynamicPorts)
		must.SliceEmpty(t, group.Constraints)
		must.Eq(t, "9001", group.Services[0].Checks[0].PortLabel)
		must.Eq(t, []*structs.ConsulExposePath{{Path: "/m", ListenerPort: "metrics"}}, group.Services[0].Proxy().Expose.Paths)
	}
}
