package loadshed

import (
	"errors"
	"fmt"
	"io"
	"net"
	"slices"
	"time"
)

// A transfer is cut off once it has waited StallLimit for its peer to send or take
// one stride. A byte now and then is not enough. Time in which there is nothing
// to transfer does not count, so streams and blocking queries may be silent.
const (
	StallLimit = time.Minute
	stride     = 64 << 10
)

// ErrStalled is the error of a Reader that was cut off.
var ErrStalled = fmt.Errorf("less than %d KiB arrived in %.0f seconds", stride>>10, StallLimit.Seconds())

// Reader cuts off a slow sender. It leaves the last deadline in place.
type Reader struct {
	From        io.Reader
	SetDeadline func(time.Time) error

	received int // in this stride
	waited   time.Duration
}

func (r *Reader) Read(into []byte) (int, error) {
	start := time.Now()
	_ = r.SetDeadline(start.Add(StallLimit - r.waited)) // if the connection is gone, the read says so
	n, err := r.From.Read(into)
	r.received += n
	r.waited += time.Since(start)
	if r.received >= stride {
		r.received, r.waited = 0, 0
	}
	if failure, ok := errors.AsType[net.Error](err); ok && failure.Timeout() {
		return n, ErrStalled
	}
	return n, err
}

// Writer cuts off a slow reader. It leaves the last deadline in place.
type Writer struct {
	To          io.Writer
	SetDeadline func(time.Time) error
}

func (w Writer) Write(data []byte) (written int, err error) {
	for piece := range slices.Chunk(data, stride) {
		_ = w.SetDeadline(time.Now().Add(StallLimit)) // if the connection is gone, the write says so
		n, err := w.To.Write(piece)
		written += n
		if err != nil {
			return written, err
		}
	}
	return written, nil
}
