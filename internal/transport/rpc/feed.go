package rpc

import (
	"context"
	"encoding/binary"
	"fmt"
	"io"
	"net"
	"time"

	"github.com/berth-scheduler/berth/internal/base/errkind"
	"github.com/berth-scheduler/berth/internal/resource/directory"
	"github.com/berth-scheduler/berth/internal/transport/loadshed"
)

// The directory's feed is a stream, because a change then costs a server one write for each node, where a call
// costs ten times that. Each frame is a change. An empty one asks the node for one byte, once it has acted on all before.

const maxFeedRequest = 4 << 10

// A FeedHandler sends changes until ctx ends. An error before Accept refuses the request.
type FeedHandler func(context.Context, *FeedRequest, *Listener) error

// HandleFeed lets nodes call FollowFeed. It must precede Serve.
func (s *Server) HandleFeed(handle FeedHandler) { s.feed = handle }

// EncodedChange is a change as it is sent to any number of listeners.
type EncodedChange []byte

// EncodeChange returns a change's frame.
func EncodeChange(change *directory.Change) (EncodedChange, error) {
	frame, err := change.MarshalMsg(make([]byte, 4))
	if err != nil {
		return nil, err
	}
	binary.BigEndian.PutUint32(frame, uint32(len(frame)-4))
	return frame, nil
}

// Listener is a server's end of a feed. It is for one goroutine.
type Listener struct {
	to       io.Writer
	accepted bool
	// Confirmed receives the node's answer to each call of AskToConfirm. Only one may be unanswered.
	Confirmed <-chan struct{}
}

// Accept must precede all else.
func (l *Listener) Accept() error {
	l.accepted = true
	return writeFrame(l.to, encodeAnswer(&Empty{}, nil))
}

// Send writes a change.
func (l *Listener) Send(change EncodedChange) error {
	_, err := l.to.Write(change)
	return err
}

// AskToConfirm has the node say when it has acted on all that was sent.
func (l *Listener) AskToConfirm() error { return l.Send(make([]byte, 4)) }

func (s *Server) serveFeed(ctx context.Context, stream net.Conn) {
	var request FeedRequest
	payload, err := readFrame(&loadshed.Reader{From: stream, SetDeadline: stream.SetReadDeadline}, maxFeedRequest)
	if err != nil || decode(payload, &request) != nil || stream.SetReadDeadline(time.Time{}) != nil || s.feed == nil {
		return
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	defer interruptible(ctx, stream)()
	confirmed := make(chan struct{}, 1)
	go func() {
		defer cancel()
		for answer := make([]byte, 1); ; {
			if _, err := stream.Read(answer); err != nil {
				return
			}
			select {
			case confirmed <- struct{}{}:
			default: // nobody asked
				return
			}
		}
	}()
	// Writes need no deadline: a listener that stalls holds only what others share, and ends with its session.
	listener := &Listener{to: stream, Confirmed: confirmed}
	if err := s.feed(ctx, &request, listener); err != nil && !listener.accepted {
		_ = writeFrame(stream, encodeAnswer(nil, err)) // the node asks again either way
	}
}

// FollowFeed calls accepted, and then act with each change to the directory, until ctx ends or the feed breaks.
func (c *Client) FollowFeed(ctx context.Context, request *FeedRequest, accepted func(), act func(*directory.Change)) error {
	payload, err := request.MarshalMsg(newFrame())
	if err != nil {
		return err
	}
	stream, session, err := c.open(ctx, streamFeed)
	if err != nil {
		return err
	}
	defer stream.Close()
	defer interruptible(ctx, stream)()
	broken := func(err error) error {
		return errkind.New(errkind.Unavailable, "lost the directory's feed from server %s: %w", session.RemoteAddr(), err)
	}
	if err := writeFrame(stream, payload); err != nil {
		return broken(err)
	}
	answer, err := readFrame(stream, maxRequest)
	if err != nil {
		return broken(err)
	}
	if _, err := decodeAnswer(answer); err != nil {
		return err
	}
	accepted()
	for {
		frame, err := readFrame(stream, maxAnswer)
		if err == nil && len(frame) == 0 {
			_, err = stream.Write([]byte{answerResult})
		}
		if err != nil {
			return broken(err)
		}
		if len(frame) == 0 {
			continue
		}
		change := new(directory.Change)
		if _, err := change.UnmarshalMsg(frame); err != nil {
			return fmt.Errorf("decode a change to the directory: %w", err)
		}
		act(change)
	}
}
