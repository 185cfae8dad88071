package lan

import (
	"bytes"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os"
	"slices"
	"time"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"
)

// A machine on a wired link answers within a millisecond or two. The question is repeated in case a frame is lost.
const (
	questions    = 3
	answerWithin = 25 * time.Millisecond
)

// Probe returns the machines on the link that use any of the addresses. It asks through the
// host's device, and so before any interface has them, which would draw the holders' traffic away.
func (l Link) Probe(ctx context.Context, addresses []netip.Addr) ([]Holder, error) {
	if l.Device == 0 || len(addresses) == 0 {
		return nil, nil
	}
	device, err := netlink.LinkByIndex(l.Device)
	if err != nil {
		return nil, fmt.Errorf("find device %d: %w", l.Device, err)
	}
	attrs := device.Attrs()
	socket, err := listen(l.Device)
	if err != nil {
		return nil, fmt.Errorf("listen on %s: %w", attrs.Name, err)
	}
	// The kernel takes tens of milliseconds to close a packet socket.
	defer func() { go socket.Close() }()
	for range questions {
		for _, address := range addresses {
			if _, err := socket.Write(question(attrs.HardwareAddr, l.VLAN, address)); err != nil {
				return nil, fmt.Errorf("ask on %s: %w", attrs.Name, err)
			}
		}
		holders, err := collect(socket, attrs.HardwareAddr, addresses)
		if err != nil || len(holders) > 0 || ctx.Err() != nil {
			return holders, errors.Join(err, ctx.Err())
		}
	}
	return nil, nil
}

// collect reads answers for answerWithin. It ignores those that name the host's own
// device, which is how a cloud answers for the addresses that it routes to this machine.
func collect(socket *os.File, own net.HardwareAddr, addresses []netip.Addr) ([]Holder, error) {
	var holders []Holder
	buffer := make([]byte, 128)
	if err := socket.SetReadDeadline(time.Now().Add(answerWithin)); err != nil {
		return nil, err
	}
	for len(holders) < len(addresses) {
		n, err := socket.Read(buffer)
		if errors.Is(err, os.ErrDeadlineExceeded) {
			break
		}
		if err != nil {
			return holders, fmt.Errorf("read the answers: %w", err)
		}
		holder, found := answerIn(buffer[:n])
		known := slices.ContainsFunc(holders, func(h Holder) bool { return h.Address == holder.Address })
		if found && !known && slices.Contains(addresses, holder.Address) && !bytes.Equal(holder.MAC, own) {
			holders = append(holders, holder)
		}
	}
	return holders, nil
}

// onlyAnswers has the kernel pass only ARP and neighbour advertisements, however busy the link is.
var onlyAnswers = []unix.SockFilter{
	{Code: unix.BPF_LD | unix.BPF_H | unix.BPF_ABS, K: 2 * macLen},
	{Code: unix.BPF_JMP | unix.BPF_JEQ | unix.BPF_K, K: typeARP, Jt: 5},
	{Code: unix.BPF_JMP | unix.BPF_JEQ | unix.BPF_K, K: typeIPv6, Jf: 5},
	{Code: unix.BPF_LD | unix.BPF_B | unix.BPF_ABS, K: ethernetLen + 6},
	{Code: unix.BPF_JMP | unix.BPF_JEQ | unix.BPF_K, K: icmpv6, Jf: 3},
	{Code: unix.BPF_LD | unix.BPF_B | unix.BPF_ABS, K: ethernetLen + ipv6HeaderLen},
	{Code: unix.BPF_JMP | unix.BPF_JEQ | unix.BPF_K, K: advertisement, Jf: 1},
	{Code: unix.BPF_RET | unix.BPF_K, K: 128},
	{Code: unix.BPF_RET | unix.BPF_K, K: 0},
}

func listen(device int) (*os.File, error) {
	fd, err := unix.Socket(unix.AF_PACKET, unix.SOCK_RAW|unix.SOCK_CLOEXEC|unix.SOCK_NONBLOCK, 0)
	if err != nil {
		return nil, err
	}
	everything := binary.NativeEndian.Uint16(binary.BigEndian.AppendUint16(nil, unix.ETH_P_ALL))
	filter := &unix.SockFprog{Len: uint16(len(onlyAnswers)), Filter: &onlyAnswers[0]}
	err = unix.SetsockoptSockFprog(fd, unix.SOL_SOCKET, unix.SO_ATTACH_FILTER, filter)
	if err == nil {
		err = unix.Bind(fd, &unix.SockaddrLinklayer{Protocol: everything, Ifindex: device})
	}
	if err != nil {
		return nil, errors.Join(err, unix.Close(fd))
	}
	return os.NewFile(uintptr(fd), "packet socket"), nil
}
