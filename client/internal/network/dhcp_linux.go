package network

import (
	"context"
	"fmt"
	"net"
	"os"
	"slices"
	"time"

	"github.com/containernetworking/cni/pkg/invoke"
	types100 "github.com/containernetworking/cni/pkg/types/100"
	"go4.org/netipx"
	"golang.org/x/sys/unix"

	"github.com/berth-scheduler/berth/internal/resource/cni"
)

// dhcpDaemon tells one run of the network's dhcp daemon from the next. It is empty if there is none, or none answers.
func (n *Network) dhcpDaemon() string {
	definition, err := n.definition()
	if err != nil {
		return ""
	}
	sockets := definition.Needs().DHCPSockets
	if len(sockets) == 0 {
		return ""
	}
	info, errStat := os.Stat(sockets[0])
	pid, err := whoAnswers(sockets[0])
	if errStat != nil || err != nil {
		return ""
	}
	return fmt.Sprint(pid, "@", info.ModTime().UnixNano())
}

// whoAnswers returns the process that serves HTTP on a socket. The socket itself may be systemd's, and outlast that.
func whoAnswers(socket string) (pid int32, err error) {
	conn, err := net.DialTimeout("unix", socket, time.Second)
	if err != nil {
		return 0, err
	}
	defer conn.Close()
	stream := conn.(*net.UnixConn)
	raw, err := stream.SyscallConn()
	if err != nil {
		return 0, err
	}
	// If these fail, so does the read.
	_ = raw.Control(func(fd uintptr) { _ = unix.SetsockoptInt(int(fd), unix.SOL_SOCKET, unix.SO_PASSCRED, 1) })
	_ = stream.SetDeadline(time.Now().Add(time.Second))
	_, _ = stream.Write([]byte("HEAD / HTTP/1.0\r\n\r\n"))
	control := make([]byte, unix.CmsgSpace(unix.SizeofUcred))
	_, size, _, _, err := stream.ReadMsgUnix(make([]byte, 1), control)
	if err != nil {
		return 0, err
	}
	messages, err := unix.ParseSocketControlMessage(control[:size])
	if err != nil || len(messages) == 0 {
		return 0, fmt.Errorf("the answer on %s has no sender", socket)
	}
	sender, err := unix.ParseUnixCredentials(&messages[0])
	if err != nil {
		return 0, err
	}
	return sender.Pid, nil
}

// followDHCP has a dhcp daemon that was restarted take up the lease. It knows none of its predecessor's,
// so the lease would run out, and the server give the address to another machine.
func (w *watch) followDHCP(ctx context.Context, watched *watchedInterface) (repairs []string) {
	daemon := watched.network.dhcpDaemon()
	if daemon == "" || daemon == watched.baseline.DHCPDaemon {
		return nil
	}
	leased, err := w.manager.leaseAgain(ctx, w.attachment, watched.network)
	if err != nil {
		w.log.Warn("the restarted dhcp daemon has no lease yet", "mode", watched.network.Mode, "error", err)
		return nil
	}
	for _, ip := range leased.IPs {
		if address, _ := netipx.FromStdIPNet(&ip.Address); !slices.Contains(watched.addresses, address) {
			watched.rebuildCause = "its DHCP lease ran out while no daemon renewed it"
			return nil
		}
	}
	watched.baseline.DHCPDaemon = daemon
	w.saveBaseline(watched)
	return []string{"renewed its lease, since the dhcp daemon was restarted"}
}

// leaseAgain runs the ADD of the dhcp plugin alone, which leaves the interface as it is.
func (m *Manager) leaseAgain(ctx context.Context, a *Attachment, n *Network) (*types100.Result, error) {
	lock, err := m.lock(ctx, a)
	if err != nil {
		return nil, err
	}
	defer unlock(lock)
	definition, err := n.definition()
	if err != nil {
		return nil, err
	}
	config, err := definition.DHCPConfig()
	if err != nil {
		return nil, err
	}
	program, err := invoke.FindInPath(cni.DHCP, a.PluginPath)
	if err != nil {
		return nil, err
	}
	args := &invoke.Args{
		Command: "ADD", ContainerID: a.ContainerID, NetNS: a.NamespacePath, IfName: n.Interface, PluginArgs: n.Args, Path: m.config.CNIPath,
	}
	ctx, cancel := context.WithTimeout(ctx, pluginLimit)
	defer cancel()
	result, err := invoke.ExecPluginWithResult(ctx, program, config, args, &cni.Exec{Lock: lock})
	if err != nil {
		return nil, err
	}
	return types100.NewResultFromResult(result)
}
