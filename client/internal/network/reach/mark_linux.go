package reach

import (
	"syscall"

	"golang.org/x/sys/unix"
)

// markAsCheck ignores a refusal: an agent that may not mark sockets enforces no policy either.
func markAsCheck(_, _ string, conn syscall.RawConn) error {
	return conn.Control(func(fd uintptr) { _ = unix.SetsockoptInt(int(fd), unix.SOL_SOCKET, unix.SO_MARK, CheckMark) })
}
