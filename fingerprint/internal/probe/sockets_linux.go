package probe

import (
	"bufio"
	"encoding/binary"
	"encoding/hex"
	"errors"
	"fmt"
	"io/fs"
	"net/netip"
	"os"
	"strconv"
	"strings"

	"github.com/vishvananda/netlink"
	"github.com/vishvananda/netlink/nl"
	"golang.org/x/sys/unix"
)

// socketTable is the kernel's sockets of one protocol and family, and the state of those that listen.
type socketTable struct {
	protocol       string
	file           string
	family, number uint8
	state          uint8
}

var socketTables = []socketTable{
	{"tcp", "tcp", unix.AF_INET, unix.IPPROTO_TCP, netlink.TCP_LISTEN},
	{"tcp", "tcp6", unix.AF_INET6, unix.IPPROTO_TCP, netlink.TCP_LISTEN},
	{"udp", "udp", unix.AF_INET, unix.IPPROTO_UDP, netlink.TCP_CLOSE},
	{"udp", "udp6", unix.AF_INET6, unix.IPPROTO_UDP, netlink.TCP_CLOSE},
}

// Sockets lists the listening sockets in the agent's network namespace.
func Sockets() ([]Socket, error) {
	var all []Socket
	for _, table := range socketTables {
		sockets, err := dump(table.query)
		if err != nil { // sock_diag is optional in a kernel.
			sockets, err = table.read()
		}
		if err != nil {
			return nil, fmt.Errorf("list the host's %s sockets: %w", table.file, err)
		}
		all = append(all, sockets...)
	}
	return all, nil
}

// diagRequest is struct inet_diag_req_v2.
type diagRequest [56]byte

func (r *diagRequest) Len() int          { return len(r) }
func (r *diagRequest) Serialize() []byte { return r[:] }

// diagAnswer is struct inet_diag_msg.
type diagAnswer struct {
	_          [4]byte
	Port       [2]byte
	_          [2]byte
	Address    [16]byte
	_          [40]byte
	UID, Inode uint32
}

// query asks sock_diag itself. The netlink package's functions fetch every connection too.
func (t socketTable) query() ([]Socket, error) {
	filter := &diagRequest{t.family, t.number}
	binary.NativeEndian.PutUint32(filter[4:], 1<<t.state)
	request := nl.NewNetlinkRequest(nl.SOCK_DIAG_BY_FAMILY, unix.NLM_F_DUMP)
	request.AddData(filter)
	messages, err := request.Execute(unix.NETLINK_INET_DIAG, nl.SOCK_DIAG_BY_FAMILY)
	if err != nil {
		return nil, err
	}
	var sockets []Socket
	for _, message := range messages {
		var answer diagAnswer
		size, err := binary.Decode(message, binary.NativeEndian, &answer)
		if err != nil {
			return nil, err
		}
		attributes, err := nl.ParseRouteAttrAsMap(message[size:])
		if err != nil {
			return nil, err
		}
		address := netip.AddrFrom16(answer.Address)
		if t.family == unix.AF_INET {
			address = netip.AddrFrom4([4]byte(answer.Address[:4]))
		}
		socket := Socket{Endpoint{address, int(binary.BigEndian.Uint16(answer.Port[:])), t.protocol}, answer.UID, answer.Inode}
		v6Only := attributes[netlink.INET_DIAG_SKV6ONLY].Value
		sockets = appendSocket(sockets, socket, len(v6Only) > 0 && v6Only[0] != 0)
	}
	return sockets, nil
}

// read parses /proc, which is slower and does not tell whether a socket on :: is for IPv6 only.
func (t socketTable) read() ([]Socket, error) {
	file, err := os.Open("/proc/thread-self/net/" + t.file)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil // The kernel has no IPv6.
	}
	if err != nil {
		return nil, err
	}
	defer file.Close()
	var sockets []Socket
	lines := bufio.NewScanner(file)
	lines.Scan() // the heading
	for lines.Scan() {
		const local, state, uid, inode = 1, 3, 7, 9
		fields := strings.Fields(lines.Text())
		if len(fields) <= inode || fields[state] != fmt.Sprintf("%02X", t.state) {
			if t.protocol == "tcp" {
				break // The listeners come first.
			}
			continue
		}
		number := func(text string, base int) uint32 {
			value, _ := strconv.ParseUint(text, base, 32)
			return uint32(value)
		}
		host, port, _ := strings.Cut(fields[local], ":")
		words, _ := hex.DecodeString(host)
		for i := 0; i+4 <= len(words); i += 4 {
			binary.NativeEndian.PutUint32(words[i:], binary.BigEndian.Uint32(words[i:]))
		}
		address, _ := netip.AddrFromSlice(words)
		socket := Socket{Endpoint{address, int(number(port, 16)), t.protocol}, number(fields[uid], 10), number(fields[inode], 10)}
		sockets = appendSocket(sockets, socket, false)
	}
	return sockets, lines.Err()
}

// appendSocket adds a socket on :: for IPv4 too, unless it is for IPv6 only.
func appendSocket(sockets []Socket, socket Socket, v6Only bool) []Socket {
	socket.Address = socket.Address.Unmap()
	sockets = append(sockets, socket)
	if socket.Address == netip.IPv6Unspecified() && !v6Only {
		socket.Address = netip.IPv4Unspecified()
		sockets = append(sockets, socket)
	}
	return sockets
}
