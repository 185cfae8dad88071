package docker

import (
	"errors"
	"io"
	"net"
	"os"

	"golang.org/x/sys/unix"
)

// init makes the process a helper if it was started as one. It runs on the first
// thread, whose namespace is the one that Docker takes for the process's.
func init() {
	socket := os.Getenv(helperVariable)
	if socket == "" {
		return
	}
	conn, err := net.DialUnix("unix", nil, &net.UnixAddr{Name: socket})
	if err != nil {
		os.Exit(1)
	}
	answer := helperEntered
	if err := enterNamespace(conn); err != nil {
		answer = err.Error()
	}
	if _, err := io.WriteString(conn, answer); err != nil || conn.CloseWrite() != nil {
		os.Exit(1)
	}
	_, _ = io.Copy(io.Discard, conn) // until the agent hangs up
	os.Exit(0)
}

func enterNamespace(conn *net.UnixConn) error {
	control := make([]byte, unix.CmsgSpace(4))
	_, length, _, _, err := conn.ReadMsgUnix(make([]byte, 1), control)
	if err != nil {
		return err
	}
	messages, err := unix.ParseSocketControlMessage(control[:length])
	if err != nil || len(messages) != 1 {
		return errors.New("it was not handed a namespace")
	}
	descriptors, err := unix.ParseUnixRights(&messages[0])
	if err != nil {
		return err
	}
	return os.NewSyscallError("setns", unix.Setns(descriptors[0], unix.CLONE_NEWNET))
}
