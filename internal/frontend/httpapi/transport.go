package httpapi

import (
	"bufio"
	"bytes"
	"cmp"
	"context"
	"io"
	"net"
	"net/http"
)

// oneShot makes a single request on a connection.
type oneShot struct{ conn net.Conn }

// transportOver takes over conn, and closes it when ctx ends or release is called.
func transportOver(ctx context.Context, conn net.Conn) (transport http.RoundTripper, release func()) {
	stop := context.AfterFunc(ctx, func() { conn.Close() })
	return oneShot{conn}, func() {
		stop()
		conn.Close()
	}
}

// RoundTrip makes a plain, small request in the caller's goroutine. An http.Transport
// adds two more, and all of them must run for each blocking query when a leader is lost.
func (o oneShot) RoundTrip(request *http.Request) (*http.Response, error) {
	hasLongBody := request.Body != nil && (request.ContentLength <= 0 || request.ContentLength > smallBody)
	if hasLongBody || request.Header.Get("Upgrade") != "" || request.Header.Get("Expect") != "" {
		duplex := &http.Transport{
			DialContext:        func(context.Context, string, string) (net.Conn, error) { return o.conn, nil },
			DisableKeepAlives:  true,
			DisableCompression: true,
		}
		return duplex.RoundTrip(request)
	}
	last := *request
	last.Close = true
	var whole bytes.Buffer
	if err := last.Write(&whole); err != nil {
		return nil, err
	}
	// The peer may refuse a request before it has all of it, and its answer says more than the write's error.
	_, unsent := whole.WriteTo(o.conn)
	answer, err := http.ReadResponse(bufio.NewReader(o.conn), request)
	if err != nil {
		return nil, cmp.Or(unsent, err)
	}
	answer.Body = io.NopCloser(answer.Body) // its own Close would read a stream to the end
	return answer, nil
}
