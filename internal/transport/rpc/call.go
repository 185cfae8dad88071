package rpc

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"slices"
	"sync"

	pool "github.com/libp2p/go-buffer-pool"
	"github.com/tinylib/msgp/msgp"

	"github.com/berth-scheduler/berth/internal/base/errkind"
)

const (
	maxRequest = 64 << 20
	// An answer may have every job on a node.
	maxAnswer = 2 << 30
	firstStep = 256 << 10
)

// A request is a frame with the method's name and its argument. An answer is a
// frame that starts with one of these.
const (
	answerResult  byte = 0
	answerRefusal byte = 1 // then an errkind.Kind and the message
)

// message is a pointer to a type with a generated codec.
type message[T any] interface {
	*T
	msgp.Marshaler
	msgp.Unmarshaler
}

// Method ties a name to the types of its request and answer.
type Method[Req, Ans any, PReq message[Req], PAns message[Ans]] struct{ name string }

func newMethod[Req, Ans any, PReq message[Req], PAns message[Ans]](name string) Method[Req, Ans, PReq, PAns] {
	return Method[Req, Ans, PReq, PAns]{name}
}

// Call invokes the method on the client's current server, once. If the server
// cannot be reached, the error is errkind.Unavailable.
func (m Method[Req, Ans, PReq, PAns]) Call(ctx context.Context, client *Client, request *Req) (*Ans, error) {
	payload, err := encodeFrame(msgp.AppendString(nil, m.name), PReq(request))
	if err != nil {
		return nil, fmt.Errorf("encode %s: %w", m.name, err)
	}
	answer := new(Ans)
	err = client.exchange(ctx, payload, func(result []byte) error {
		if _, err := PAns(answer).UnmarshalMsg(result); err != nil {
			return fmt.Errorf("decode the answer to %s: %w", m.name, err)
		}
		return nil
	})
	if err != nil {
		return nil, err
	}
	return answer, nil
}

// Handle makes server answer the method. It must precede Serve.
func (m Method[Req, Ans, PReq, PAns]) Handle(server *Server, handle func(context.Context, *Peer, *Req) (*Ans, error)) {
	server.handlers[m.name] = func(ctx context.Context, peer *Peer, argument []byte) (msgp.Marshaler, error) {
		request := new(Req)
		if err := decode(argument, PReq(request)); err != nil {
			return nil, errkind.New(errkind.Invalid, "decode %s: %w", m.name, err)
		}
		answer, err := handle(ctx, peer, request)
		return PAns(answer), err
	}
}

// decode walks the message first, because generated decoders allocate whatever
// length a header claims.
func decode(payload []byte, into msgp.Unmarshaler) error {
	if _, err := msgp.Skip(payload); err != nil {
		return err
	}
	_, err := into.UnmarshalMsg(payload)
	return err
}

func encodeAnswer(result msgp.Marshaler, err error) []byte {
	if err == nil {
		var frame []byte
		frame, err = encodeFrame([]byte{answerResult}, result)
		if err == nil {
			return frame
		}
	}
	return append(append(newFrame(), answerRefusal, byte(errkind.KindOf(err))), err.Error()...)
}

func decodeAnswer(frame []byte) ([]byte, error) {
	switch {
	case len(frame) >= 1 && frame[0] == answerResult:
		return frame[1:], nil
	case len(frame) >= 2 && frame[0] == answerRefusal:
		return nil, errkind.New(errkind.Kind(frame[1]), "%s", frame[2:])
	}
	return nil, errors.New("the server's answer is malformed")
}

// encodeBuffers take the room that generated encoders ask for, which is several times what they use.
// None is held while a call waits or writes, so there are few.
var encodeBuffers = sync.Pool{New: func() any { return new([]byte) }}

// takeBuffer returns an empty buffer with room for a frame of a size, or for the first step of a large one.
func takeBuffer(size int) []byte { return pool.Get(min(size, firstStep))[:0] }

func returnBuffer(buffer []byte) {
	if cap(buffer) <= firstStep {
		pool.Put(buffer)
	}
}

// encodeFrame returns a frame with a message after a prefix, for writeFrame.
func encodeFrame(prefix []byte, message msgp.Marshaler) ([]byte, error) {
	scratch := encodeBuffers.Get().(*[]byte)
	frame, err := message.MarshalMsg(append(append((*scratch)[:0], newFrame()...), prefix...))
	if err != nil || len(frame) > firstStep {
		return frame, err
	}
	defer encodeBuffers.Put(scratch)
	*scratch = frame
	return append(takeBuffer(len(frame)), frame...), nil
}

// newFrame leaves room for the length that writeFrame fills in.
func newFrame() []byte { return make([]byte, 4) }

// writeFrame takes the frame over.
func writeFrame(conn io.Writer, frame []byte) error {
	defer returnBuffer(frame)
	binary.BigEndian.PutUint32(frame, uint32(len(frame)-4))
	_, err := conn.Write(frame)
	return err
}

// readFrame allocates little more than has arrived, whatever length the header claims.
// The frame may be given to returnBuffer.
func readFrame(conn io.Reader, limit uint32) ([]byte, error) {
	var header [4]byte
	if _, err := io.ReadFull(conn, header[:]); err != nil {
		return nil, err
	}
	size := binary.BigEndian.Uint32(header[:])
	if size > limit {
		return nil, fmt.Errorf("a message of %d bytes exceeds the limit of %d", size, limit)
	}
	frame := takeBuffer(int(size))
	for missing := int(size); missing > 0; {
		have, step := len(frame), min(missing, max(len(frame), firstStep))
		frame = slices.Grow(frame, step)[:have+step]
		if _, err := io.ReadFull(conn, frame[have:]); err != nil {
			return nil, err
		}
		missing -= step
	}
	return frame, nil
}
