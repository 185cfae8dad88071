package doctor

import (
	"testing"
	"testing/fstest"

	"github.com/shoenig/test/must"
)

func TestKernel(t *testing.T) {
	root := fstest.MapFS{
		"proc/sys/kernel/osrelease": {Data: []byte("6.1.0\n")}, "sys/module/bridge/version": {},
		"proc/self/ns/mnt": {}, "proc/self/ns/pid": {}, "proc/self/ns/ipc": {}, "proc/self/ns/uts": {},
	}
	var report Report
	report.Kernel(root)
	must.Eq(t, Report{
		{"kernel", Warning, "no net namespaces, which exec and networks need: boot a kernel that has them"},
		{"kernel modules", OK, "bridge"},
		{"kernel modules", Skipped, "without /lib/modules/6.1.0 there is no telling whether the kernel has veth, nf_conntrack, nf_tables, vxlan"},
		{"wireguard", Warning, "no module wireguard and no /dev/net/tun, so no encrypted cluster network: install either"},
	}, report)

	root["proc/self/ns/net"] = &fstest.MapFile{}
	root["lib/modules/6.1.0/modules.builtin"] = &fstest.MapFile{Data: []byte("kernel/drivers/net/veth.ko\nkernel/net/netfilter/nf_tables.ko\n")}
	root["lib/modules/6.1.0/modules.dep"] = &fstest.MapFile{Data: []byte("kernel/net/netfilter/nf_conntrack.ko.xz:\nkernel/net/vport-vxlan.ko.xz:\n")}
	root["sys/module/wireguard/version"] = &fstest.MapFile{}
	report = nil
	report.Kernel(root)
	must.Eq(t, Report{
		{"kernel", OK, "Linux 6.1.0 has the namespaces that tasks use"},
		{"kernel modules", Warning, "no module vxlan, which the backend vxlan needs: install the kernel's extra modules"},
		{"kernel modules", OK, "veth, bridge, nf_conntrack, nf_tables"},
		{"wireguard", OK, "the kernel has it"},
	}, report)
}
