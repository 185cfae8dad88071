package httpapi

import (
	"bufio"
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

// RoundTrip waits for a plain answer in the caller's goroutine. An http.Transport
// adds two more, and all of them must run for each blocking query when a leader is lost.
func (o oneShot) RoundTrip(request *http.Request) (*http.Response, error) {
	if request.Body != nil || request.Header.Get("Upgrade") != "" {
		duplex := &http.Transport{
			DialContext:        func(context.Context, string, string) (net.Conn, error) { return o.conn, nil },
			DisableKeepAlives:  true,
			DisableCompression: true,
		}
		return duplex.RoundTrip(request)
	}
	last := *request
	last.Close = true
	if err := last.Write(o.conn); err != nil {
		return nil, err
	}
	answer, err := http.ReadResponse(bufio.NewReader(o.conn), request)
	if err != nil {
		return nil, err
	}
	answer.Body = io.NopCloser(answer.Body) // its own Close would read a stream to the end
	return answer, nil
}
