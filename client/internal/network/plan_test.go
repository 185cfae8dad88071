package network

import (
	"net/netip"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/hashicorp/go-hclog"
	"github.com/shoenig/test"
	"github.com/shoenig/test/must"

	"github.com/berth-scheduler/berth/fingerprint"
	"github.com/berth-scheduler/berth/internal/base/uuid"
	structs "github.com/berth-scheduler/berth/nomad-structs"
)

var interpolate = strings.NewReplacer("${node.unique.name}", "node-1").Replace

func allocation(modes ...string) *structs.Allocation {
	group := &structs.TaskGroup{Name: "api"}
	for _, mode := range modes {
		group.Networks = append(group.Networks, &structs.NetworkResource{Mode: mode})
	}
	return &structs.Allocation{
		ID: uuid.New(), Namespace: "default", JobID: "web", TaskGroup: "api",
		Job: &structs.Job{TaskGroups: []*structs.TaskGroup{group}},
	}
}

// withPort maps a host port to 8080.
func withPort(alloc *structs.Allocation, value int, hostIPs ...string) *structs.Allocation {
	port := structs.AllocatedPort{Label: "http", Value: value, To: 8080}
	for _, ip := range hostIPs {
		port.HostIPs = append(port.HostIPs, netip.MustParseAddr(ip))
	}
	alloc.Ports = append(alloc.Ports, port)
	return alloc
}

// planner has one network, cni/a, whose plugin exists.
func planner(t *testing.T) *Manager {
	dir := t.TempDir()
	for name, content := range map[string]string{"a.conf": `{"name": "a", "type": "ptp"}`, "b.conf": "{", "ptp": ""} {
		must.NoError(t, os.WriteFile(filepath.Join(dir, name), []byte(content), 0o600))
	}
	m := New(fingerprint.Config{StateDir: filepath.Join(dir, "state"), CNIPath: dir, CNIConfigDir: dir}, hclog.NewNullLogger())
	m.retryDelay = time.Millisecond
	return m
}

func TestPlanResolvesArgumentsAndPorts(t *testing.T) {
	m := planner(t)
	alloc := withPort(allocation("cni/a", "cni/a"), 25000, "10.0.0.1", "::1", "fd00::1")
	alloc.JobID, alloc.Ports[0].To = "a=b", -1
	asks := alloc.Group().Networks
	asks[0].CNI = &structs.CNIConfig{Args: map[string]string{"B": "${node.unique.name}", "A": "1", "NOMAD_REGION": "mine", "berth.sticky": "true"}}
	asks[1].DynamicPorts = []structs.Port{{Label: "http"}}
	a, err := m.Plan(alloc, interpolate)
	must.NoError(t, err)
	must.Eq(t, [][2]string{
		{"IgnoreUnknown", "true"}, {"A", "1"}, {"B", "node-1"},
		{"NOMAD_REGION", "global"}, {"NOMAD_NAMESPACE", "default"}, {"NOMAD_GROUP_NAME", "api"}, {"NOMAD_ALLOC_ID", alloc.ID},
	}, a.Networks[0].Args)
	must.SliceEmpty(t, a.Networks[0].PortMappings)
	v4, v6 := netip.MustParseAddr("10.0.0.1"), netip.MustParseAddr("fd00::1")
	must.Eq(t, []PortMapping{{25000, 25000, "tcp", v4}, {25000, 25000, "udp", v4}, {25000, 25000, "tcp", v6}, {25000, 25000, "udp", v6}},
		a.Networks[1].PortMappings)
	must.DirNotExists(t, m.config.StateDir)
}

func TestHostModeNeedsNothing(t *testing.T) {
	for _, alloc := range []*structs.Allocation{allocation(), allocation("host")} {
		a, err := planner(t).Plan(alloc, interpolate)
		must.NoError(t, err)
		must.Nil(t, a)
	}
}

func TestPlanNamesWhatIsWrong(t *testing.T) {
	badArgument := allocation("cni/a")
	badArgument.Group().Networks[0].CNI = &structs.CNIConfig{Args: map[string]string{"K": "a;b"}}
	for want, alloc := range map[string]*structs.Allocation{
		`CNI plugin "bridge" is not in`:    allocation("bridge"),
		"b.conf (line 1 is not valid JSON": allocation("cni/b"),
		"the group's only network":         allocation("cni/a", "host"),
		`cni argument "K" contains ; or =`: badArgument,
	} {
		_, err := planner(t).Plan(alloc, interpolate)
		must.ErrorContains(t, err, want)
	}
}

func TestUnknownOrDamagedAttachmentIsLeftAlone(t *testing.T) {
	m, dir := planner(t), t.TempDir()
	must.ErrorContains(t, m.Down(t.Context(), &Attachment{Format: format + 1}), "run the version that saved it")
	must.ErrorContains(t, m.Down(t.Context(), &Attachment{Format: format, ContainerID: "id", NamespacePath: dir + "/netns"}), "damaged")
	must.DirExists(t, dir)
}

func TestJobDNSOutranksTheResults(t *testing.T) {
	result := []byte(`{"cniVersion": "1.0.0", "ips": [{"address": "10.0.0.2/24"}], "dns": {"nameservers": ["10.0.0.53"], "domain": "lan"}}`)
	network := Network{Interface: "eth0"}
	status, err := network.status(result)
	must.NoError(t, err)
	must.Eq(t, &structs.DNSConfig{Servers: []string{"10.0.0.53"}, Searches: []string{"lan"}}, status.DNS)

	network.DNS = &structs.DNSConfig{Servers: []string{"10.9.9.9"}}
	status, err = network.status(result)
	must.NoError(t, err)
	must.Eq(t, network.DNS, status.DNS)

	network.DNS = &structs.DNSConfig{Searches: []string{"own"}}
	status, err = network.status(result)
	must.NoError(t, err)
	must.Eq(t, &structs.DNSConfig{Servers: []string{"10.0.0.53"}, Searches: []string{"own"}}, status.DNS)
}

func TestAFileThatIsBeingSavedIsAwaited(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const conflist = `{"name": "a", "type": "ptp"}`
		dir := t.TempDir()
		go func() {
			for _, written := range []int{0, len(conflist) / 2, len(conflist)} {
				time.Sleep(450 * time.Millisecond)
				test.NoError(t, os.WriteFile(filepath.Join(dir, "a.conf"), []byte(conflist[:written]), 0o600))
			}
		}()
		network, err := New(fingerprint.Config{CNIConfigDir: dir}, hclog.NewNullLogger()).definition("cni/a")
		must.NoError(t, err)
		must.Eq(t, []string{"ptp"}, network.Programs())
	})
}
