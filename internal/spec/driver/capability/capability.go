// Package capability names the capabilities of Linux.
package capability

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/berth-scheduler/berth/internal/base/suggest"
)

// Name is a capability in lower case and without "cap_", or All.
type Name string

// All stands for every capability in a list of them.
const All Name = "all"

var known = strings.Fields(`chown dac_override dac_read_search fowner fsetid kill setgid setuid setpcap
	linux_immutable net_bind_service net_broadcast net_admin net_raw ipc_lock ipc_owner sys_module sys_rawio
	sys_chroot sys_ptrace sys_pacct sys_admin sys_boot sys_nice sys_resource sys_time sys_tty_config mknod lease
	audit_write audit_control setfcap mac_override mac_admin syslog wake_alarm block_suspend audit_read perfmon
	bpf checkpoint_restore`)

// Defaults returns what a task has, and what a node allows, unless they say otherwise: Docker's set without net_raw.
func Defaults() []string {
	return strings.Fields(`audit_write chown dac_override fowner fsetid kill mknod net_bind_service
		setfcap setgid setpcap setuid sys_chroot`)
}

// Parse accepts any case, and the prefix "cap_".
func Parse(written string) (string, error) {
	var name Name
	if err := name.UnmarshalText([]byte(written)); err != nil {
		return "", fmt.Errorf("%q is not a capability: %w", written, err)
	}
	return string(name), nil
}

// UnmarshalText implements encoding.TextUnmarshaler.
func (n *Name) UnmarshalText(text []byte) error {
	name := strings.TrimPrefix(strings.ToLower(strings.TrimSpace(string(text))), "cap_")
	if Name(name) == All || slices.Contains(known, name) {
		*n = Name(name)
		return nil
	}
	if meant := suggest.Closest(name, known); meant != "" {
		return fmt.Errorf("did you mean %q?", meant)
	}
	return errors.New(`use a name from capabilities(7), such as "net_raw"`)
}

// Expand sorts parsed names, and spells out All.
func Expand[T ~string](names []T) []string {
	if slices.Contains(names, T(All)) {
		return slices.Sorted(slices.Values(known))
	}
	var expanded []string
	for _, name := range names {
		expanded = append(expanded, string(name))
	}
	slices.Sort(expanded)
	return slices.Compact(expanded)
}
