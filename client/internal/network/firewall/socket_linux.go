package firewall

import (
	"context"
	"encoding/binary"
	"errors"
	"os"
	"time"

	"github.com/google/nftables"
	"github.com/mdlayher/netlink"
	"golang.org/x/sys/unix"
)

const (
	// bufferSize bounds a transaction, which is one message, and its answers.
	bufferSize  = 64 << 20
	socketLimit = 30 * time.Second
	// headerSize is that of nfnetlink's header, which precedes a message's attributes.
	headerSize = 4
)

// socket is a connection to nftables. It stays open, since closing one waits for the kernel to clean up.
type socket struct {
	// namespace is the path of a network namespace, or empty for the host's.
	namespace string
	conn      *nftables.Conn
	raw       *netlink.Conn
}

// use calls f with the connection. After a failure that may hold unread answers, so the next call opens another.
func (s *socket) use(f func(*nftables.Conn) error) error {
	if s.conn == nil {
		if err := s.open(); err != nil {
			return err
		}
	}
	err := s.raw.SetDeadline(time.Now().Add(socketLimit))
	if err == nil {
		err = f(s.conn)
	}
	if err != nil {
		s.close()
	}
	return err
}

func (s *socket) open() (err error) {
	options := []nftables.ConnOption{nftables.AsLasting(), nftables.WithSockOptions(func(raw *netlink.Conn) error {
		s.raw = raw
		return errors.Join(raw.SetWriteBuffer(bufferSize), raw.SetReadBuffer(bufferSize))
	})}
	if s.namespace != "" {
		file, err := os.Open(s.namespace)
		if err != nil {
			return err
		}
		defer file.Close()
		options = append(options, nftables.WithNetNSFd(int(file.Fd())))
	}
	s.conn, err = nftables.New(options...)
	return err
}

func (s *socket) close() {
	if s.conn != nil {
		_ = s.conn.CloseLasting() // Nothing is buffered.
		s.conn, s.raw = nil, nil
	}
}

// generation returns the kernel's count of the transactions in this network namespace.
func (s *socket) generation() (generation uint32, err error) {
	err = s.use(func(*nftables.Conn) error {
		answers, err := s.raw.Execute(netlink.Message{
			Header: netlink.Header{Type: unix.NFNL_SUBSYS_NFTABLES<<8 | unix.NFT_MSG_GETGEN, Flags: netlink.Request},
			Data:   make([]byte, headerSize),
		})
		if err != nil {
			return err
		}
		if len(answers) != 1 || len(answers[0].Data) < headerSize {
			return errors.New("the kernel gave no generation")
		}
		attributes, err := netlink.NewAttributeDecoder(answers[0].Data[headerSize:])
		if err != nil {
			return err
		}
		attributes.ByteOrder = binary.BigEndian
		for attributes.Next() {
			if attributes.Type() == unix.NFTA_GEN_ID {
				generation = attributes.Uint32()
			}
		}
		return attributes.Err()
	})
	return generation, err
}

// watch calls changed after every nftables transaction, until ctx ends.
func watch(ctx context.Context, changed func()) error {
	conn, err := netlink.Dial(unix.NETLINK_NETFILTER, &netlink.Config{Groups: 1 << (unix.NFNLGRP_NFTABLES - 1)})
	if err != nil {
		return err
	}
	defer conn.Close()
	defer context.AfterFunc(ctx, func() { _ = conn.SetReadDeadline(time.Now()) })()
	raw, err := conn.SyscallConn()
	if err != nil {
		return err
	}
	// That there was an event is all that matters, so they are read without their content.
	var failure error
	err = raw.Read(func(fd uintptr) bool {
		for {
			_, err := unix.Read(int(fd), make([]byte, 1))
			switch {
			case errors.Is(err, unix.EAGAIN):
				return false
			case err == nil || errors.Is(err, unix.ENOBUFS) || errors.Is(err, unix.EINTR):
				changed()
			default:
				failure = err
				return true
			}
		}
	})
	if ctx.Err() != nil {
		return nil
	}
	return errors.Join(err, failure)
}
