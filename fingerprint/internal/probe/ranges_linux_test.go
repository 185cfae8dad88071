package probe

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"github.com/shoenig/test/must"

	"github.com/berth-scheduler/berth/internal/testenv"
	structs "github.com/berth-scheduler/berth/nomad-structs"
)

func TestRangesAreReportedWhereTheyCouldCollide(t *testing.T) {
	if !testenv.Isolate(t) {
		return
	}
	testenv.Program(t, "ip")
	output, err := exec.Command("sh", "-ec", `ip link add up0 up type veth peer up1; ip addr add 192.0.2.3/24 dev up0
		ip link add joined type bridge; ip link set up1 master joined
		ip link add alone type bridge; ip link add veth0123abcd master alone type veth peer inner`).CombinedOutput()
	must.NoError(t, err, must.Sprint(string(output)))

	c := &CNI{ConfigDir: t.TempDir(), Owns: func(id string) bool { return id == "own" }}
	leases := t.TempDir()
	must.NoError(t, os.Mkdir(filepath.Join(leases, "macvlan"), 0o700))
	must.NoError(t, os.WriteFile(filepath.Join(leases, "macvlan", "10.1.0.3"), []byte("own\r\neth0"), 0o600))
	must.NoError(t, os.WriteFile(filepath.Join(leases, "macvlan", "10.1.0.4"), []byte("other\r\neth0"), 0o600))
	files := []struct{ name, plugin, subnet, want string }{
		{"macvlan", `"macvlan", "master": "up0"`, "10.1.0.0/29", "true [10.1.0.2-10.1.0.6] [10.1.0.4] [192.0.2.3]"},
		{"lent", `"host-device", "device": "up0"`, "10.2.0.0/29", "true [10.2.0.2-10.2.0.6] [] []"},
		{"joined", `"bridge", "bridge": "joined"`, "10.3.0.0/29", "true [10.3.0.2-10.3.0.6] [] [192.0.2.3]"},
		{"alone", `"bridge", "bridge": "alone"`, "10.4.0.0/29", "false [] [] []"},
		{"narrow", `"bridge", "bridge": "absent"`, "10.5.0.0/30", "false [10.5.0.2] [] []"},
		{"covering", `"ptp"`, "192.0.2.0/29", "false [192.0.2.2-192.0.2.6] [192.0.2.3] []"},
		{"sriov", `"sriov"`, "10.6.0.0/29", "true [10.6.0.2-10.6.0.6] [] [192.0.2.3]"},
		{"wide", `"ptp"`, "10.5.0.0/29", "false [10.5.0.2-10.5.0.6] [] []"},
	}
	var networks []structs.NodeNetwork
	for _, file := range files {
		text := fmt.Appendf(nil, `{"cniVersion": "1.0.0", "name": %q, "type": %s,
			"ipam": {"type": "host-local", "subnet": %q, "dataDir": %q}}`, file.name, file.plugin, file.subnet, leases)
		must.NoError(t, os.WriteFile(filepath.Join(c.ConfigDir, file.name+".conf"), text, 0o600))
		networks = append(networks, structs.NodeNetwork{Mode: "cni/" + file.name})
	}
	must.SliceEmpty(t, c.load())
	host, err := ReadInventory()
	must.NoError(t, err)
	c.describeRanges(networks, host.Links, true)
	for i, network := range networks {
		must.Eq(t, files[i].want, fmt.Sprint(network.SharedLink, network.RangeSets, network.Leased, network.HostAddresses), must.Sprint(network.Mode))
	}
}
