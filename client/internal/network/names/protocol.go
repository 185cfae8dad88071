package names

import (
	"encoding/binary"
	"encoding/json"
	"errors"
	"io"
	"net"
	"os"
	"syscall"
)

// The responder greets the agent with its sites, as JSON. After that only the agent speaks.

// order adds or replaces a site, whose two sockets travel with it, or removes one.
type order struct {
	ID   string
	Site *Site // nil to remove it
	// Directory is the path of the mirror's file.
	Directory string
}

const (
	headerSize    = 4
	socketsOfSite = 2
)

func send(conn *net.UnixConn, o *order, sockets []*os.File) error {
	body, err := json.Marshal(o)
	if err != nil {
		return err
	}
	var rights []byte
	if len(sockets) > 0 {
		// Fd would make the sockets blocking, also for the responder.
		descriptors := make([]int, len(sockets))
		for i, socket := range sockets {
			raw, err := socket.SyscallConn()
			if err == nil {
				err = raw.Control(func(fd uintptr) { descriptors[i] = int(fd) })
			}
			if err != nil {
				return err
			}
		}
		rights = syscall.UnixRights(descriptors...)
	}
	message := append(binary.BigEndian.AppendUint32(nil, uint32(len(body))), body...)
	sent, _, err := conn.WriteMsgUnix(message, rights, nil)
	if err == nil && sent < len(message) {
		_, err = conn.Write(message[sent:])
	}
	return err
}

// receive returns sockets that the caller must close, even with an error.
func receive(conn *net.UnixConn) (o *order, sockets []*os.File, err error) {
	header, control := make([]byte, headerSize), make([]byte, syscall.CmsgSpace(4*socketsOfSite))
	read, controlSize, _, _, err := conn.ReadMsgUnix(header, control)
	if err != nil {
		return nil, nil, err
	}
	messages, err := syscall.ParseSocketControlMessage(control[:controlSize])
	for i := range messages {
		descriptors, errRights := syscall.ParseUnixRights(&messages[i])
		err = errors.Join(err, errRights)
		for _, fd := range descriptors {
			sockets = append(sockets, os.NewFile(uintptr(fd), "socket"))
		}
	}
	if err == nil {
		_, err = io.ReadFull(conn, header[read:])
	}
	if err != nil {
		return nil, sockets, err
	}
	body := make([]byte, binary.BigEndian.Uint32(header))
	if _, err := io.ReadFull(conn, body); err != nil {
		return nil, sockets, err
	}
	o = new(order)
	return o, sockets, json.Unmarshal(body, o)
}

func closeAll(files []*os.File) {
	for _, file := range files {
		file.Close()
	}
}
