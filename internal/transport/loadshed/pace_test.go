package loadshed

import (
	"bufio"
	"context"
	"fmt"
	"io"
	"net"
	"net/http"
	"testing"
	"testing/synctest"
	"time"

	"github.com/shoenig/test/must"
)

// pipes is a listener that a virtual clock can wait on.
type pipes chan net.Conn

func (p pipes) Accept() (net.Conn, error) {
	if conn, open := <-p; open {
		return conn, nil
	}
	return nil, net.ErrClosed
}

func (p pipes) Close() error { close(p); return nil }
func (pipes) Addr() net.Addr { return &net.TCPAddr{} }

type outcome struct {
	err   error
	after time.Duration
}

// ask sends the head of a request, with a body of the given size to follow, to a paced handler.
func ask(ctx context.Context, t *testing.T, size int, handle func(http.ResponseWriter, *http.Request) error) (net.Conn, <-chan outcome) {
	listener, handled, start := make(pipes), make(chan outcome, 1), time.Now()
	server := &http.Server{
		BaseContext: func(net.Listener) context.Context { return ctx },
		Handler: Pace(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			err := handle(w, r)
			handled <- outcome{err, time.Since(start)}
		})),
	}
	go func() { _ = server.Serve(listener) }()
	near, far := net.Pipe()
	listener <- far
	t.Cleanup(func() {
		near.Close()
		server.Close()
		time.Sleep(StallLimit) // the server lingers before it closes
	})
	_, err := fmt.Fprintf(near, "PUT / HTTP/1.1\r\nHost: a\r\nContent-Length: %d\r\n\r\n", size)
	must.NoError(t, err)
	return near, handled
}

// repeat transfers so many bytes, with a pause before each time, until that fails.
func repeat(times, size int, pause time.Duration, transfer func([]byte) (int, error)) error {
	for range times {
		time.Sleep(pause)
		if _, err := transfer(make([]byte, size)); err != nil {
			return err
		}
	}
	return nil
}

func readAll(_ http.ResponseWriter, r *http.Request) error {
	_, err := io.ReadAll(r.Body)
	return err
}

func writeMuch(w http.ResponseWriter, _ *http.Request) error {
	_, err := w.Write(make([]byte, 10*stride))
	return err
}

func TestSendersAreJudgedByProgress(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		steady, handled := ask(t.Context(), t, 10*stride, readAll)
		must.NoError(t, repeat(10, stride, StallLimit-time.Second, steady.Write))
		must.NoError(t, (<-handled).err)

		trickling, handled := ask(t.Context(), t, 10*stride, readAll)
		must.NoError(t, repeat(8, 1, StallLimit/9, trickling.Write))
		cut := <-handled
		must.ErrorIs(t, cut.err, ErrStalled)
		must.Eq(t, StallLimit, cut.after)
	})
}

func TestABodyThatTheHandlerIgnoresIsNotAwaitedForEver(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		conn, _ := ask(t.Context(), t, 10, func(http.ResponseWriter, *http.Request) error { return nil })
		start := time.Now()
		_, err := conn.Read(make([]byte, 1))
		must.Eq(t, StallLimit, time.Since(start), must.Sprint(err))
	})
}

func TestReadersAreJudgedByProgress(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		steady, handled := ask(t.Context(), t, 0, writeMuch)
		must.NoError(t, repeat(20, stride/2, StallLimit/4, func(into []byte) (int, error) { return io.ReadFull(steady, into) }))
		go func() { _, _ = io.Copy(io.Discard, steady) }()
		must.NoError(t, (<-handled).err)

		trickling, handled := ask(t.Context(), t, 0, writeMuch)
		must.NoError(t, repeat(8, 1, StallLimit/9, trickling.Read))
		cut := <-handled
		must.Error(t, cut.err)
		must.Eq(t, StallLimit, cut.after)
	})
}

func TestAnEndedRequestIsCutOffSooner(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		_, handled := ask(ctx, t, 0, writeMuch)
		must.Eq(t, time.Second+closingLimit, (<-handled).after)
	})
}

func TestSilenceIsNoStall(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		conn, handled := ask(t.Context(), t, 1, func(w http.ResponseWriter, r *http.Request) error {
			time.Sleep(time.Hour)
			for _, word := range []string{"a", "b"} {
				if err := readAll(w, r); err != nil {
					return err
				}
				fmt.Fprint(w, word)
				time.Sleep(time.Hour)
				w.(http.Flusher).Flush()
				time.Sleep(time.Hour)
			}
			return r.Context().Err()
		})
		must.NoError(t, repeat(1, 1, 0, conn.Write))
		answer, err := http.ReadResponse(bufio.NewReader(conn), nil)
		must.NoError(t, err)
		defer answer.Body.Close()
		text, err := io.ReadAll(answer.Body)
		must.NoError(t, err)
		must.Eq(t, "ab", string(text))
		must.NoError(t, (<-handled).err)
	})
}

func TestAnUpgradedConnectionIsLeftAlone(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		written := make(chan error, 1)
		conn, _ := ask(t.Context(), t, 0, func(w http.ResponseWriter, _ *http.Request) error {
			taken, _, err := w.(http.Hijacker).Hijack()
			go func() { written <- repeat(1, 1, time.Hour, taken.Write) }()
			return err
		})
		must.NoError(t, repeat(1, 1, 2*time.Hour, conn.Read))
		must.NoError(t, <-written)
	})
}
