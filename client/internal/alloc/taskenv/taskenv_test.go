package taskenv

import (
	"fmt"
	"net/netip"
	"testing"

	"github.com/shoenig/test/must"

	structs "github.com/berth-scheduler/berth/nomad-structs"
)

func input() Input {
	task := &structs.Task{Name: "web", Meta: map[string]string{"my-key": "task"}, Env: map[string]string{
		"A": "${Z}-${NOMAD_PORT_c}", "Z": "${meta.rack}", "PATH": "${PATH}:/opt", "X": "${Y}", "Y": "${X}", "T": "${NOMAD_TOKEN}",
	}}
	host := []netip.Addr{netip.MustParseAddr("10.0.0.1")}
	return Input{
		Node: &structs.Node{ID: "n1", Datacenter: "dc1", Attributes: map[string]string{"kernel.name": "linux"}, Meta: map[string]string{"rack": "r1"}},
		Alloc: &structs.Allocation{
			ID: "81348e4e-fe4f-a969-4bb1-1418a2e6e917", JobID: "j", TaskGroup: "g", Index: 2,
			Job: &structs.Job{
				ID: "j", Meta: map[string]string{"my-key": "job", "dc": "${node.datacenter}"},
				TaskGroups: []*structs.TaskGroup{{Name: "g", Tasks: []*structs.Task{task}}},
			},
			Resources: &structs.AllocatedResources{Tasks: []structs.AllocatedTask{{Name: "web", CPU: 100, MemoryMB: 300}}},
			Ports: []structs.AllocatedPort{
				{Label: "a-b", Value: 29638, To: 8080, HostIPs: host}, {Label: "c", Value: 27889, To: -1, HostIPs: host},
				{Label: "db", Value: 20001, Task: "store", HostIPs: host},
			},
		},
		Task: task, Dir: "/d", Environ: []string{"PATH=/bin", "NOMAD_TOKEN=secret", "AWS_SECRET_ACCESS_KEY=secret"},
	}
}

func mustHave(t *testing.T, env *Env, want map[string]string) {
	t.Helper()
	for name, value := range want {
		must.Eq(t, value, env.Own[name], must.Sprint(name))
	}
}

func TestHostMode(t *testing.T) {
	env := Build(input())
	must.Eq(t, map[string]string{"PATH": "/bin"}, env.Host)
	mustHave(t, env, map[string]string{
		"NOMAD_ALLOC_NAME": "j.g[2]", "NOMAD_SHORT_ALLOC_ID": "81348e4e", "NOMAD_MEMORY_LIMIT": "300",
		"NOMAD_ALLOC_DIR": "/d/alloc", "NOMAD_TASK_DIR": "/d/web/local", "NOMAD_SECRETS_DIR": "/d/web/secrets",
		"NOMAD_PORT_a_b": "8080", "NOMAD_HOST_PORT_a_b": "29638", "NOMAD_ADDR_a_b": "10.0.0.1:29638", "NOMAD_IP_a_b": "10.0.0.1",
		"NOMAD_ALLOC_PORT_a-b": "8080", "NOMAD_HOST_ADDR_a-b": "10.0.0.1:29638", "NOMAD_ALLOC_IP_c": "",
		"NOMAD_PORT_store_db": "20001", "NOMAD_META_my_key": "task", "NOMAD_META_MY_KEY": "task", "NOMAD_META_DC": "dc1",
		"A": "r1-27889", "PATH": "/bin:/opt", "X": "${X}", "T": "${NOMAD_TOKEN}",
	})
}

func TestOwnAddress(t *testing.T) {
	in := input()
	in.Networks = []structs.AllocNetwork{{InterfaceName: "eth0", Addresses: []netip.Prefix{netip.MustParsePrefix("fd00::2/64")}}}
	mustHave(t, Build(in), map[string]string{"NOMAD_ALLOC_IP": "fd00::2", "NOMAD_ALLOC_ADDR_c": "[fd00::2]:27889"})

	in.Networks[0].Addresses = append(in.Networks[0].Addresses, netip.MustParsePrefix("10.9.0.2/24"))
	mustHave(t, Build(in), map[string]string{
		"NOMAD_ALLOC_ADDR_a-b": "10.9.0.2:8080", "NOMAD_ALLOC_INTERFACE_c": "eth0", "NOMAD_IP_c": "10.0.0.1",
	})
}

func TestSeveralNetworks(t *testing.T) {
	in, prefix := input(), netip.MustParsePrefix
	in.Alloc.Group().Networks = []*structs.NetworkResource{{Mode: "bridge"}, {Mode: "cni/six", DynamicPorts: []structs.Port{{Label: "c"}}}}
	in.Networks = []structs.AllocNetwork{
		{Mode: "bridge", InterfaceName: "eth0", Addresses: []netip.Prefix{prefix("fd00::2/64"), prefix("10.9.0.2/24"), prefix("10.8.0.2/24")}},
		{Mode: "cni/six", InterfaceName: "eth1", Addresses: []netip.Prefix{prefix("fd01::2/64")}},
	}
	mustHave(t, Build(in), map[string]string{
		"NOMAD_ALLOC_IP": "10.9.0.2", "BERTH_ALLOC_IPS": "fd00::2,10.9.0.2,10.8.0.2,fd01::2",
		"BERTH_NETWORK_0_IPV4": "10.9.0.2", "BERTH_NETWORK_0_IPV6": "fd00::2", "BERTH_NETWORK_0_ADDRESSES": "fd00::2/64,10.9.0.2/24,10.8.0.2/24",
		"BERTH_NETWORK_1_MODE": "cni/six", "BERTH_NETWORK_1_INTERFACE": "eth1", "BERTH_NETWORK_1_IP": "fd01::2", "BERTH_NETWORK_1_IPV4": "",
		"NOMAD_ALLOC_ADDR_a-b": "10.9.0.2:8080", "NOMAD_ALLOC_ADDR_c": "[fd01::2]:27889", "NOMAD_ALLOC_INTERFACE_c": "eth1",
	})
}

func TestInterpolateConfig(t *testing.T) {
	got := Build(input()).InterpolateConfig(map[string]any{
		"command": "${attr.kernel.name}/${node.unique.id}", "number": 1.5,
		"args": []any{`${env["Z"]}`, "${NOMAD_PORT_a-b}", "$${Z}", "${unknown}", "${V:-${Z}}", "$Z ${"},
	})
	must.Eq(t, map[string]any{
		"command": "linux/n1", "number": 1.5, "args": []any{"r1", "8080", "${Z}", "${unknown}", "${V:-r1}", "$Z ${"},
	}, got)
}

func TestReferencesCannotGrowWithoutBound(t *testing.T) {
	in := input()
	must.NoError(t, Build(in).Err())
	in.Task.Env = map[string]string{"V0": "text"}
	for i := range 24 {
		in.Task.Env[fmt.Sprint("V", i+1)] = fmt.Sprintf("${V%d}${V%[1]d}", i)
	}
	env := Build(in)
	must.ErrorContains(t, env.Err(), "more than 16 MiB")
	must.Less(t, maxSubstituted, len(env.Own["V24"]))
}

func TestReferencesCannotBreakAVariable(t *testing.T) {
	for complaint, block := range map[string]map[string]string{
		`comes out as "A=B"`: {"${meta.pair}": "x"}, `comes out as ""`: {"${node.class}": "x"}, `"V" comes to hold a null`: {"V": "${meta.null}"},
	} {
		in := input()
		must.NoError(t, Build(in).Err())
		in.Node.Meta, in.Task.Env = map[string]string{"pair": "A=B", "null": "a\x00b"}, block
		must.ErrorContains(t, Build(in).Err(), complaint)
	}
}

func TestMetaRefersToMeta(t *testing.T) {
	in := input()
	in.Alloc.Job.Meta = map[string]string{
		"home": "/opt/${NOMAD_META_version}", "version": "1", "bin": "${NOMAD_META_HOME}/bin",
		"spelled": "${NOMAD_META_my-key} ${NOMAD_META_my_key} ${NOMAD_META_MY_KEY}", "of_env": "${A} ${PATH} ${SECRET}",
		"ping": "${NOMAD_META_pong}", "pong": "${NOMAD_META_ping}", "self": "<${NOMAD_META_self}>",
	}
	in.Task.Meta["version"] = "${meta.rack}"
	in.Task.Env["BIN"] = "${NOMAD_META_bin}"
	in.Task.Env["URL"] = "db://${SECRET}"
	in.Rendered = map[string]string{"SECRET": "${Z}"}
	env := Build(in)
	must.NoError(t, env.Err())
	mustHave(t, env, map[string]string{
		"NOMAD_META_home": "/opt/r1", "NOMAD_META_BIN": "/opt/r1/bin", "BIN": "/opt/r1/bin", "URL": "db://${Z}",
		"NOMAD_META_spelled": "task task task", "NOMAD_META_of_env": "${A} /bin ${SECRET}",
		"NOMAD_META_ping": "${NOMAD_META_ping}", "NOMAD_META_self": "<${NOMAD_META_self}>",
	})

	in.Task = nil
	mustHave(t, Build(in), map[string]string{"NOMAD_META_bin": "/opt/1/bin"})
}

func TestMetaCannotGrowWithoutBound(t *testing.T) {
	for complaint, c := range map[string]struct {
		count  int
		format string
	}{
		"more than 16 MiB":       {200, "${NOMAD_META_v%05d}${NOMAD_META_v%05[1]d}"},
		"each refer to the next": {maxChain + 1, "${NOMAD_META_v%05d}"},
	} {
		in := input()
		for i := range c.count {
			in.Task.Meta[fmt.Sprintf("v%05d", i)] = fmt.Sprintf(c.format, i+1)
		}
		must.ErrorContains(t, Build(in).Err(), complaint)
	}
}
