package loadshed

import (
	"bufio"
	"context"
	"io"
	"net"
	"net/http"
	"sync"
	"time"
)

// closingLimit replaces StallLimit once a request's context has ended. A caller that
// leaves an RPC stream closes only its own half, so a write to it would wait.
const closingLimit = 5 * time.Second

// Pace cuts off callers that stall in sending a body or in reading an answer, and
// ends a Surplus connection after one answer. An upgraded connection is left alone.
func Pace(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if Surplus(r.Context()) != nil {
			w.Header().Set("Connection", "close")
		}
		paced := &exchange{ResponseWriter: w, control: http.NewResponseController(w), ctx: r.Context()}
		defer paced.finish()
		defer context.AfterFunc(r.Context(), paced.renew)()
		if r.ContentLength != 0 {
			// The server itself reads what the handler leaves, and goes by the original to do so.
			_ = paced.setReadDeadline(time.Now().Add(StallLimit))
			r = r.WithContext(r.Context())
			r.Body = &pacedBody{Reader: Reader{From: r.Body, SetDeadline: paced.setReadDeadline}, Closer: r.Body}
		}
		next.ServeHTTP(paced, r)
	})
}

// exchange is one request's hold on its connection's deadlines.
type exchange struct {
	http.ResponseWriter
	control *http.ResponseController
	ctx     context.Context

	// A proxy may still read the body when the connection has moved on to the next request.
	mu   sync.Mutex
	over bool
}

func (e *exchange) setReadDeadline(deadline time.Time) error {
	e.mu.Lock()
	defer e.mu.Unlock()
	if e.over {
		return nil
	}
	return e.control.SetReadDeadline(deadline)
}

func (e *exchange) setWriteDeadline(deadline time.Time) error {
	e.mu.Lock()
	defer e.mu.Unlock()
	if e.over {
		return nil
	}
	if e.ctx.Err() != nil {
		deadline = time.Now().Add(closingLimit)
	}
	return e.control.SetWriteDeadline(deadline)
}

func (e *exchange) renew() { _ = e.setWriteDeadline(time.Now().Add(StallLimit)) }

// finish leaves a deadline for what the server has yet to flush.
func (e *exchange) finish() {
	e.renew()
	e.mu.Lock()
	defer e.mu.Unlock()
	e.over = true
}

func (e *exchange) Write(data []byte) (int, error) {
	return Writer{To: e.ResponseWriter, SetDeadline: e.setWriteDeadline}.Write(data)
}

func (e *exchange) Flush() { _ = e.FlushError() } // the next write fails too

func (e *exchange) FlushError() error {
	e.renew()
	return e.control.Flush()
}

// Hijack clears the deadlines, as the server's own does.
func (e *exchange) Hijack() (net.Conn, *bufio.ReadWriter, error) {
	e.finish()
	return e.control.Hijack()
}

func (e *exchange) Unwrap() http.ResponseWriter { return e.ResponseWriter }

type pacedBody struct {
	Reader
	io.Closer
	ended error
}

// Read sets no deadline after the end: the server then watches for the caller to
// leave, and would take a timeout for that.
func (b *pacedBody) Read(into []byte) (n int, err error) {
	if b.ended == nil {
		n, b.ended = b.Reader.Read(into)
	}
	return n, b.ended
}
