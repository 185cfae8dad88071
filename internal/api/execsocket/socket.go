// Package execsocket is the WebSocket of a command that runs in a task. The CLI holds one end and the node the other.
package execsocket

import (
	"io"
	"sync"

	"github.com/gorilla/websocket"

	"github.com/berth-scheduler/berth/internal/api"
)

// Socket is either end of a command's connection.
type Socket[Message api.ExecInput | api.ExecOutput] struct {
	*websocket.Conn
	sending sync.Mutex
}

// Send is safe for concurrent use.
func (s *Socket[Message]) Send(message Message) error {
	s.sending.Lock()
	defer s.sending.Unlock()
	return s.WriteJSON(message)
}

// Writer sends what is written to it, in the messages that wrap makes.
func (s *Socket[Message]) Writer(wrap func(*api.ExecData) Message) io.Writer {
	return writerFunc(func(data []byte) error { return s.Send(wrap(&api.ExecData{Data: data})) })
}

type writerFunc func([]byte) error

func (write writerFunc) Write(data []byte) (int, error) {
	if err := write(data); err != nil {
		return 0, err
	}
	return len(data), nil
}
