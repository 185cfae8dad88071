package fingerprint

import (
	"testing"

	"github.com/berth-scheduler/berth/internal/testenv"
)

func TestBridgeToALANFollowsItsUplink(t *testing.T) {
	if !testenv.Isolate(t) {
		return
	}
	dir := t.TempDir()
	define(t, dir, "lan", `"type": "bridge", "bridge": "br0", `+hostLocal)
	w := watch(t, Config{CNIConfigDir: dir, CNIPath: testenv.CNIPlugins(t)})
	for _, step := range [][2]string{
		{":", "ready with"},
		{"ip link add br0 up type bridge; ip link add cable up master br0 type veth peer name far", "uplink cable has no carrier"},
		{"ip link set far up", "ready with"},
		{"ip link delete br0", "br0 has lost its uplink"},
		{"ip link add br0 up type bridge; ip link set cable master br0", "ready with"},
	} {
		sh(t, step[0])
		await(t, w, stateOf("cni/lan"), step[1])
	}
}
