package api

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"strings"
	"sync"

	"github.com/gorilla/websocket"

	structs "github.com/berth-scheduler/berth/nomad-structs"
)

// ExecInput is a WebSocket message to a command in a task. An empty one keeps the connection alive.
type ExecInput struct {
	Stdin   *ExecData     `json:"stdin,omitempty"`
	TTYSize *TerminalSize `json:"tty_size,omitempty"`
}

// ExecOutput is a message from the command. The last has Exited and Result.
type ExecOutput struct {
	Stdout *ExecData   `json:"stdout,omitempty"`
	Stderr *ExecData   `json:"stderr,omitempty"`
	Exited bool        `json:"exited,omitempty"`
	Result *ExecResult `json:"result,omitempty"`
}

// ExecData is a piece of a stream, or its end.
type ExecData struct {
	Data  []byte `json:"data,omitempty"`
	Close bool   `json:"close,omitempty"`
}

// ExecResult is how a command ended.
type ExecResult struct {
	ExitCode int `json:"exit_code"`
}

// TerminalSize is in characters.
type TerminalSize struct {
	Height uint16 `json:"height,omitempty"`
	Width  uint16 `json:"width,omitempty"`
}

// JobAction is an entry of /v1/job/:id/actions.
type JobAction struct {
	structs.Action
	TaskName, TaskGroupName string
}

// ExecSocket is either end of a command's connection.
type ExecSocket[Message ExecInput | ExecOutput] struct {
	*websocket.Conn
	sending sync.Mutex
}

// Send is safe for concurrent use.
func (s *ExecSocket[Message]) Send(message Message) error {
	s.sending.Lock()
	defer s.sending.Unlock()
	return s.WriteJSON(message)
}

// Writer sends what is written to it, in the messages that wrap makes.
func (s *ExecSocket[Message]) Writer(wrap func(*ExecData) Message) io.Writer {
	return writerFunc(func(data []byte) error { return s.Send(wrap(&ExecData{Data: data})) })
}

type writerFunc func([]byte) error

func (write writerFunc) Write(data []byte) (int, error) {
	if err := write(data); err != nil {
		return 0, err
	}
	return len(data), nil
}

// ExecStreams is the caller's end of a command.
type ExecStreams struct {
	Stdin          io.Reader
	Stdout, Stderr io.Writer
	Resize         <-chan TerminalSize
}

// Exec runs the command that path and query name, and returns its exit code.
// It may leave a Read of Stdin waiting.
func (c Client) Exec(ctx context.Context, path string, query url.Values, streams ExecStreams) (int, error) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	conn, err := politely(ctx, func() (*websocket.Conn, error) { return c.dialWebSocket(ctx, path, query) })
	if err != nil {
		return 0, err
	}
	context.AfterFunc(ctx, func() { conn.Close() })
	socket := &ExecSocket[ExecInput]{Conn: conn}
	// A failure to send shows in what is received.
	go func() {
		_, _ = io.Copy(socket.Writer(func(data *ExecData) ExecInput { return ExecInput{Stdin: data} }), streams.Stdin)
		_ = socket.Send(ExecInput{Stdin: &ExecData{Close: true}})
	}()
	go func() {
		for {
			select {
			case size := <-streams.Resize:
				_ = socket.Send(ExecInput{TTYSize: &size})
			case <-ctx.Done():
				return
			}
		}
	}()
	for {
		var output ExecOutput
		err := conn.ReadJSON(&output)
		switch closed, isClosed := errors.AsType[*websocket.CloseError](err); {
		case isClosed && closed.Code != websocket.CloseAbnormalClosure && closed.Text != "":
			err = errors.New(closed.Text)
		case err != nil:
			err = cmp.Or(ctx.Err(), fmt.Errorf("the connection to the task broke off, as when an agent stops or the token loses its right, which ends the command: %w", err))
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
		header.Set(HeaderToken, c.Token)
	}
	conn, response, err := dialer.DialContext(ctx, "ws"+strings.TrimPrefix(c.url(path, query), "http"), header)
	if response == nil {
		return nil, &UnreachableError{Address: c.Address, Err: err}
	}
	defer response.Body.Close()
	if err != nil {
		return nil, c.refusal(response)
	}
	return conn, nil
}
