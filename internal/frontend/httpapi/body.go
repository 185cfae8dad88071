package httpapi

import (
	"bytes"
	"io"

	"github.com/berth-scheduler/berth/internal/base/errkind"
)

const (
	// maxBodySize leaves room for the largest job file together with its JSON form.
	maxBodySize = 32 << 20
	// smallBody is not counted, so ordinary requests never wait behind large ones.
	smallBody = 64 << 10
)

var (
	errBodyTooLarge = errkind.New(errkind.Invalid, "the request's body is over the limit of %d MiB", maxBodySize>>20)
	// errOpenBodyTooLarge keeps the room for large bodies from callers who have no token.
	errOpenBodyTooLarge = errkind.New(errkind.Invalid, "the request's body is over this route's limit of %d KiB", smallBody>>10)
)

// readBody returns the whole body, however often it is called. The request gives
// up its place meanwhile, since the sender may be slow.
func (r *request) readBody() ([]byte, error) {
	if r.body != nil || r.ContentLength == 0 {
		return r.body, nil
	}
	if r.ContentLength > maxBodySize {
		return nil, errBodyTooLarge
	}
	place := r.place
	r.leaveGate()
	body, err := r.receive()
	if err != nil {
		return nil, err
	}
	r.body = body
	return body, r.enterGate(place)
}

func (r *request) receive() ([]byte, error) {
	var body bytes.Buffer
	exceeds := func(limit int64) (bool, error) {
		if _, err := body.ReadFrom(io.LimitReader(r.Body, limit+1-int64(body.Len()))); err != nil {
			return false, invalid("reading the request: %w", err)
		}
		return int64(body.Len()) > limit, nil
	}
	body.Grow(int(min(max(r.ContentLength, 0), smallBody)) + bytes.MinRead)
	if large, err := exceeds(smallBody); !large {
		return body.Bytes(), err
	}
	if r.route.access.isOpen {
		return nil, errOpenBodyTooLarge
	}
	expected := r.ContentLength
	if expected < 0 {
		expected = maxBodySize
	}
	if err := r.gates.Bodies.Enter(r.Context(), expected); err != nil {
		return nil, err
	}
	r.bodyBytes = expected
	tooLarge, err := exceeds(maxBodySize)
	if tooLarge {
		return nil, errBodyTooLarge
	}
	r.keepBodyBytes(int64(body.Len()))
	return body.Bytes(), err
}

// decode reads the JSON body into out, a pointer to a struct.
func (r *request) decode(out any) error {
	body, err := r.readBody()
	if err != nil {
		return err
	}
	if len(body) > smallBody {
		r.takeCore()
		defer r.leaveCore()
	}
	return decodeJSON(body, out)
}

// decodeOptional is decode for a route that needs no body.
func (r *request) decodeOptional(out any) error {
	if body, err := r.readBody(); err != nil || len(bytes.TrimSpace(body)) == 0 {
		return err
	}
	return r.decode(out)
}
