package client

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"strings"

	"github.com/gorilla/websocket"

	"github.com/berth-scheduler/berth/internal/api"
	"github.com/berth-scheduler/berth/internal/api/execsocket"
)

// ExecStreams is the caller's end of a command.
type ExecStreams struct {
	Stdin          io.Reader
	Stdout, Stderr io.Writer
	Resize         <-chan api.TerminalSize
}

// Exec runs the command that path and query name, and returns its exit code.
// It may leave a Read of Stdin waiting.
func (c Client) Exec(ctx context.Context, path string, query url.Values, streams ExecStreams) (int, error) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	conn, err := retryOverloaded(ctx, func() (*websocket.Conn, error) { return c.dialWebSocket(ctx, path, query) })
	if err != nil {
		return 0, err
	}
	context.AfterFunc(ctx, func() { conn.Close() })
	socket := &execsocket.Socket[api.ExecInput]{Conn: conn}
	// A failure to send shows in what is received.
	go func() {
		_, _ = io.Copy(socket.Writer(func(data *api.ExecData) api.ExecInput { return api.ExecInput{Stdin: data} }), streams.Stdin)
		_ = socket.Send(api.ExecInput{Stdin: &api.ExecData{Close: true}})
	}()
	go func() {
		for {
			select {
			case size := <-streams.Resize:
				_ = socket.Send(api.ExecInput{TTYSize: &size})
			case <-ctx.Done():
				return
			}
		}
	}()
	for {
		var output api.ExecOutput
		err := conn.ReadJSON(&output)
		switch closed, isClosed := errors.AsType[*websocket.CloseError](err); {
		case isClosed && closed.Code != websocket.CloseAbnormalClosure && closed.Text != "":
			err = errors.New(closed.Text)
		case err != nil:
			const brokeOff = "the connection to the task broke off, as when an agent stops or the token loses its right, which ends the command"
			err = cmp.Or(ctx.Err(), fmt.Errorf("%s: %w", brokeOff, err))
		case output.Stdout != nil:
			_, err = streams.Stdout.Write(output.Stdout.Data)
		case output.Stderr != nil:
			_, err = streams.Stderr.Write(output.Stderr.Data)
		case output.Result != nil:
			return output.Result.ExitCode, nil
		}
		if err != nil {
			return 0, err
		}
	}
}

func (c Client) dialWebSocket(ctx context.Context, path string, query url.Values) (*websocket.Conn, error) {
	dialer := *websocket.DefaultDialer
	if transport, ok := cmp.Or(c.HTTP, http.DefaultClient).Transport.(*http.Transport); ok && transport.TLSClientConfig != nil {
		dialer.TLSClientConfig = transport.TLSClientConfig.Clone()
		dialer.TLSClientConfig.NextProtos = nil // HTTP/2 has no upgrade
	}
	header := http.Header{}
	if c.Token != "" {
		header.Set(api.HeaderToken, c.Token)
	}
	conn, response, err := dialer.DialContext(ctx, "ws"+strings.TrimPrefix(c.url(path, query), "http"), header)
	if response == nil {
		return nil, &UnreachableError{Address: c.Address, Err: err}
	}
	defer response.Body.Close()
	if err != nil {
		return nil, c.statusError(response)
	}
	return conn, nil
}
