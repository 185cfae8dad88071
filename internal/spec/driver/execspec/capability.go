package execspec

import (
	"fmt"
	"slices"
	"strings"

	"github.com/berth-scheduler/berth/internal/base/suggest"
)

// allCapabilities stands for every capability in a list of them.
const allCapabilities = "all"

// capabilities are those of Linux.
var capabilities = strings.Fields(`chown dac_override dac_read_search fowner fsetid kill setgid setuid setpcap
	linux_immutable net_bind_service net_broadcast net_admin net_raw ipc_lock ipc_owner sys_module sys_rawio
	sys_chroot sys_ptrace sys_pacct sys_admin sys_boot sys_nice sys_resource sys_time sys_tty_config mknod lease
	audit_write audit_control setfcap mac_override mac_admin syslog wake_alarm block_suspend audit_read perfmon
	bpf checkpoint_restore`)

// DefaultCapabilities are what a task has, and what a node allows, unless they say otherwise.
func DefaultCapabilities() []string {
	return strings.Fields(`audit_write chown dac_override fowner fsetid kill mknod net_bind_service
		setfcap setgid setpcap setuid sys_chroot`)
}

// ParseCapability returns a name in lower case and without "cap_". It accepts "all".
func ParseCapability(written string) (string, error) {
	name := strings.TrimPrefix(strings.ToLower(written), "cap_")
	if name == allCapabilities || slices.Contains(capabilities, name) {
		return name, nil
	}
	if meant := suggest.Closest(name, capabilities); meant != "" {
		return "", fmt.Errorf("%q is not a capability: did you mean %q?", written, meant)
	}
	return "", fmt.Errorf(`%q is not a capability: use a name from capabilities(7), such as "net_raw"`, written)
}

// ExpandCapabilities sorts parsed names, and spells out "all".
func ExpandCapabilities(names []string) []string {
	if slices.Contains(names, allCapabilities) {
		names = capabilities
	}
	return slices.Compact(slices.Sorted(slices.Values(names)))
}

// Capabilities returns what a task may hold on a node that allows the given ones,
// and which of them it has asked for.
func (c Config) Capabilities(allowed []string) (held, added []string) {
	allowed = ExpandCapabilities(allowed)
	added = ExpandCapabilities(c.CapAdd)
	held = ExpandCapabilities(append(without(DefaultCapabilities(), ExpandCapabilities(c.CapDrop)), added...))
	return slices.DeleteFunc(held, func(name string) bool { return !slices.Contains(allowed, name) }), added
}

func without(names, unwanted []string) []string {
	return slices.DeleteFunc(slices.Clone(names), func(name string) bool { return slices.Contains(unwanted, name) })
}
