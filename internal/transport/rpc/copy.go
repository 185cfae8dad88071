package rpc

import (
	"context"
	"io"
	"net"
	"time"

	"github.com/berth-scheduler/berth/internal/base/errkind"
	"github.com/berth-scheduler/berth/internal/transport/loadshed"
)

// Nodes have no connections to each other, so a server relays an ephemeral disk from one to another.

// DiskPath, followed by an allocation's ID, is where a node serves the disk to servers. No route of the API leads there.
const DiskPath = "/internal/disk/"

const (
	maxCopyRequest = 4 << 10
	// copySilence is how long a copy may stand still before it counts as broken.
	copySilence = 30 * time.Second
)

// A CopyOpener checks a request and returns the disk, which is read until ctx ends.
type CopyOpener func(context.Context, *CopyRequest) (io.ReadCloser, error)

// HandleCopies lets nodes call OpenCopy. It must precede Serve.
func (s *Server) HandleCopies(open CopyOpener) { s.openCopy = open }

func (s *Server) serveCopy(ctx context.Context, stream net.Conn) {
	var request CopyRequest
	payload, err := readFrame(&loadshed.Reader{From: stream, SetDeadline: stream.SetReadDeadline}, maxCopyRequest)
	if err != nil || decode(payload, &request) != nil || stream.SetReadDeadline(time.Time{}) != nil || s.openCopy == nil {
		return
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	defer interruptible(ctx, stream)()
	go func() { // the caller sends nothing more, so this returns when it gives up
		_, _ = stream.Read(make([]byte, 1))
		cancel()
	}()
	disk, refused := s.openCopy(ctx, &request)
	if refused == nil {
		defer disk.Close()
	}
	if err := writeFrame(stream, encodeAnswer(&Empty{}, refused)); err == nil && refused == nil {
		_, _ = io.Copy(stream, disk) // the receiver knows a stream that is cut short
	}
}

// OpenCopy returns the stream of an ephemeral disk, which is read until ctx ends.
// The error is errkind.NotFound only if the node that had the disk no longer has it.
func (c *Client) OpenCopy(ctx context.Context, request *CopyRequest) (io.ReadCloser, error) {
	payload, err := request.MarshalMsg(newFrame())
	if err != nil {
		return nil, err
	}
	stream, session, err := c.open(ctx, streamCopy)
	if err != nil {
		return nil, err
	}
	disk := &copyStream{stream: stream, ctx: ctx, stop: interruptible(ctx, stream)}
	var answer []byte
	err = writeFrame(stream, payload)
	if err == nil {
		answer, err = readFrame(disk, maxRequest)
	}
	if err == nil {
		_, err = decodeAnswer(answer)
	} else {
		err = errkind.New(errkind.Unavailable, "lost the connection to server %s: %w", session.RemoteAddr(), err)
	}
	if err != nil {
		disk.Close()
		return nil, err
	}
	return disk, nil
}

type copyStream struct {
	stream net.Conn
	ctx    context.Context
	stop   func() bool
}

func (c *copyStream) Read(into []byte) (int, error) {
	// A stream that its sender has closed refuses a deadline, but may still hold data.
	_ = c.stream.SetReadDeadline(time.Now().Add(copySilence))
	if err := c.ctx.Err(); err != nil { // checked second, or the new deadline could undo the interruption
		return 0, err
	}
	return c.stream.Read(into)
}

func (c *copyStream) Close() error {
	c.stop()
	return c.stream.Close()
}
