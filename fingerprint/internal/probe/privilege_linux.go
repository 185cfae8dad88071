package probe

import (
	"errors"
	"os"

	"golang.org/x/sys/unix"
)

// Privileged reports whether the agent may make network namespaces and change
// the host's network. A user namespace's root may, if the network and mount
// namespaces are its own.
func Privileged() bool {
	const needed = 1<<unix.CAP_NET_ADMIN | 1<<unix.CAP_SYS_ADMIN
	var capabilities [2]unix.CapUserData
	if unix.Capget(&unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3}, &capabilities[0]) != nil {
		return false
	}
	return capabilities[0].Effective&needed == needed && !belongsToAncestor("net") && !belongsToAncestor("mnt")
}

// belongsToAncestor reports whether one of the agent's namespaces is owned by a user namespace above the agent's.
func belongsToAncestor(kind string) bool {
	namespace, err := os.Open("/proc/thread-self/ns/" + kind)
	if err != nil {
		return false
	}
	defer namespace.Close()
	owner, err := unix.IoctlRetInt(int(namespace.Fd()), unix.NS_GET_USERNS)
	if err == nil {
		_ = unix.Close(owner)
	}
	return errors.Is(err, unix.EPERM)
}
