package names

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/berth-scheduler/berth/internal/base/sandbox"
)

// open returns a site's sockets for UDP and TCP. They share their port with those of a responder that is to be replaced.
func (s *Site) open() (sockets []*os.File, err error) {
	config := net.ListenConfig{Control: func(_, _ string, raw syscall.RawConn) (err error) {
		errControl := raw.Control(func(fd uintptr) { err = unix.SetsockoptInt(int(fd), unix.SOL_SOCKET, unix.SO_REUSEPORT, 1) })
		return errors.Join(errControl, err)
	}}
	config.SetMultipathTCP(false)
	keep := func(socket interface{ File() (*os.File, error) }) error {
		file, err := socket.File()
		if err == nil {
			sockets = append(sockets, file)
		}
		return err
	}
	err = sandbox.InNetwork(s.Network, func() error {
		packets, err := config.ListenPacket(context.Background(), "udp4", s.Listen.String())
		if err != nil {
			return err
		}
		defer packets.Close()
		streams, err := config.Listen(context.Background(), "tcp4", s.Listen.String())
		if err != nil {
			return err
		}
		defer streams.Close()
		return errors.Join(keep(packets.(*net.UDPConn)), keep(streams.(*net.TCPListener)))
	})
	if err != nil {
		closeAll(sockets)
		return nil, fmt.Errorf("listen for look-ups: %w", err)
	}
	return sockets, nil
}
