package wireguard

import (
	"bufio"
	"bytes"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"net"
	"net/netip"
	"os"
	"strconv"
	"strings"
	"syscall"
	"time"

	"go4.org/netipx"
	"golang.zx2c4.com/wireguard/wgctrl/wgtypes"

	"github.com/berth-scheduler/berth/client/internal/resident"
)

// answerTimeout is enough for thousands of new peers on a busy machine.
const answerTimeout = time.Minute

// processController speaks WireGuard's configuration protocol. wgctrl does too, but only through /var/run/wireguard,
// where the clients of one machine's network namespaces would have the same names.
type processController struct{ process *resident.Process }

func (processController) Close() error { return nil }

func (c processController) Device(string) (*wgtypes.Device, error) {
	device := &wgtypes.Device{}
	return device, c.exchange([]byte("get=1\n\n"), func(key, value string) error { return readField(device, key, value) })
}

func readField(device *wgtypes.Device, key, value string) (err error) {
	if key == "public_key" {
		device.Peers = append(device.Peers, wgtypes.Peer{})
	}
	peer := &wgtypes.Peer{}
	if len(device.Peers) > 0 {
		peer = &device.Peers[len(device.Peers)-1]
	}
	var number int
	switch key {
	case "private_key":
		device.PrivateKey, err = readKey(value)
	case "listen_port":
		device.ListenPort, err = strconv.Atoi(value)
	case "public_key":
		peer.PublicKey, err = readKey(value)
	case "preshared_key":
		peer.PresharedKey, err = readKey(value)
	case "endpoint":
		var endpoint netip.AddrPort
		endpoint, err = netip.ParseAddrPort(value)
		peer.Endpoint = net.UDPAddrFromAddrPort(endpoint)
	case "last_handshake_time_sec":
		if number, err = strconv.Atoi(value); number > 0 {
			peer.LastHandshakeTime = time.Unix(int64(number), 0)
		}
	case "persistent_keepalive_interval":
		number, err = strconv.Atoi(value)
		peer.PersistentKeepaliveInterval = time.Duration(number) * time.Second
	case "allowed_ip":
		var block netip.Prefix
		block, err = netip.ParsePrefix(value)
		peer.AllowedIPs = append(peer.AllowedIPs, *netipx.PrefixIPNet(block))
	}
	return err
}

func readKey(text string) (wgtypes.Key, error) {
	key, err := hex.DecodeString(text)
	if err != nil {
		return wgtypes.Key{}, err
	}
	return wgtypes.NewKey(key)
}

func (c processController) ConfigureDevice(_ string, config wgtypes.Config) error {
	request := bytes.NewBufferString("set=1\n")
	if config.ReplacePeers {
		request.WriteString("replace_peers=true\n")
	}
	if config.PrivateKey != nil {
		fmt.Fprintf(request, "private_key=%x\n", config.PrivateKey[:])
	}
	if config.ListenPort != nil {
		fmt.Fprintf(request, "listen_port=%d\n", *config.ListenPort)
	}
	for _, peer := range config.Peers {
		writePeer(request, &peer)
	}
	request.WriteString("\n")
	return c.exchange(request.Bytes(), func(string, string) error { return nil })
}

func writePeer(request *bytes.Buffer, peer *wgtypes.PeerConfig) {
	fmt.Fprintf(request, "public_key=%x\n", peer.PublicKey[:])
	if peer.Remove {
		request.WriteString("remove=true\n")
	}
	if peer.PresharedKey != nil {
		fmt.Fprintf(request, "preshared_key=%x\n", peer.PresharedKey[:])
	}
	if peer.Endpoint != nil {
		fmt.Fprintf(request, "endpoint=%s\n", peer.Endpoint)
	}
	if peer.PersistentKeepaliveInterval != nil {
		fmt.Fprintf(request, "persistent_keepalive_interval=%d\n", *peer.PersistentKeepaliveInterval/time.Second)
	}
	if peer.ReplaceAllowedIPs {
		request.WriteString("replace_allowed_ips=true\n")
	}
	for _, block := range peer.AllowedIPs {
		fmt.Fprintf(request, "allowed_ip=%s\n", &block)
	}
}

// exchange ends a process that hangs, so that the next Sync starts another.
func (c processController) exchange(request []byte, read func(key, value string) error) error {
	conn, err := c.process.Dial()
	if err != nil {
		return err
	}
	defer conn.Close()
	err = conn.SetDeadline(time.Now().Add(answerTimeout))
	if err == nil {
		_, err = conn.Write(request)
	}
	if err == nil {
		err = readAnswer(conn, read)
	}
	failure, broken := errors.AsType[*net.OpError](err)
	switch {
	case errors.Is(err, os.ErrDeadlineExceeded):
		return errors.Join(errors.New("wireguard-go hangs, and is started again"), c.process.Stop())
	case broken: // Its text names a descriptor, and would change the node's description on each try.
		return fmt.Errorf("wireguard-go has ended (%w): see %s", failure.Err, c.process.Log())
	}
	return err
}

func readAnswer(conn net.Conn, read func(key, value string) error) error {
	lines := bufio.NewScanner(conn)
	for lines.Scan() {
		key, value, _ := strings.Cut(lines.Text(), "=")
		if key != "errno" {
			if err := read(key, value); err != nil {
				return fmt.Errorf("read wireguard-go's %s: %w", key, err)
			}
			continue
		}
		code, err := strconv.Atoi(value)
		if err != nil || code == 0 {
			return err
		}
		return fmt.Errorf("wireguard-go refuses its settings: %w", syscall.Errno(max(code, -code)))
	}
	if err := lines.Err(); err != nil {
		return err
	}
	return &net.OpError{Err: io.ErrUnexpectedEOF}
}
