package nodeapi

import (
	"context"
	"encoding/json"
	"io"
	"net/http"
	"strings"
	"time"

	"github.com/gorilla/websocket"

	"github.com/berth-scheduler/berth/client/internal/alloc/runner"
	"github.com/berth-scheduler/berth/client/internal/driver"
	"github.com/berth-scheduler/berth/internal/api"
	"github.com/berth-scheduler/berth/internal/api/execsocket"
	"github.com/berth-scheduler/berth/internal/base/errkind"
	"github.com/berth-scheduler/berth/internal/base/retry"
)

const (
	maxExecMessage = 1 << 20
	// execHeartbeat keeps proxies from closing a quiet session, and finds a caller who has gone.
	execHeartbeat = 10 * time.Second
	// execLinger is how long the caller has to read the end, and hang up.
	execLinger = 30 * time.Second
	// maxCloseReason is what the WebSocket protocol has room for.
	maxCloseReason = 123
)

func (n Node) exec(w http.ResponseWriter, r *http.Request, status runner.Status) (err error) {
	query := r.URL.Query()
	task, command := query.Get("task"), &driver.Command{}
	run, running := status.Runs[task]
	executor, able := run.Driver.(driver.Executor)
	command.TTY, err = flag(r, "tty")
	if err != nil {
		return err
	}
	switch {
	case n.DisableExec:
		return errkind.New(errkind.Forbidden, "this node runs no commands in tasks: its agent sets disable_remote_exec")
	case json.Unmarshal([]byte(query.Get("command")), &command.Args) != nil || len(command.Args) == 0:
		return errkind.New(errkind.Invalid, `command must be a JSON list of strings, such as ["ls", "-l"]`)
	case !running:
		return errkind.New(errkind.NotFound, "task %q is not running", task)
	case !able:
		return errkind.New(errkind.Invalid, "the driver of task %q cannot run commands", task)
	case !websocket.IsWebSocketUpgrade(r):
		return errkind.New(errkind.Invalid, "this route needs a WebSocket")
	}
	// Upgrade answers a request that it refuses.
	if conn, err := new(websocket.Upgrader).Upgrade(w, r, nil); err == nil {
		defer conn.Close()
		converse(r.Context(), conn, command, func(ctx context.Context) (int, error) { return executor.Exec(ctx, run.ID, command) })
	}
	return nil
}

// converse joins a command's streams to a connection, and ends the command if that ends.
func converse(ctx context.Context, conn *websocket.Conn, command *driver.Command, run func(context.Context) (int, error)) {
	ctx, hangUp := context.WithCancel(ctx)
	defer hangUp()
	context.AfterFunc(ctx, func() { conn.Close() })
	socket := &execsocket.Socket[api.ExecOutput]{Conn: conn}
	stdin, input := io.Pipe()
	sizes := make(chan driver.TerminalSize, 1)
	command.Stdin, command.Resize = stdin, sizes
	command.Stdout = socket.Writer(func(data *api.ExecData) api.ExecOutput { return api.ExecOutput{Stdout: data} })
	command.Stderr = socket.Writer(func(data *api.ExecData) api.ExecOutput { return api.ExecOutput{Stderr: data} })
	go func() {
		defer hangUp()
		listen(conn, input, sizes)
	}()
	go func() {
		defer hangUp()
		for retry.Sleep(ctx, execHeartbeat) && socket.Send(api.ExecOutput{}) == nil {
		}
	}()

	code, err := run(ctx)
	stdin.Close()
	closing := websocket.FormatCloseMessage(websocket.CloseNormalClosure, "")
	if err == nil {
		err = socket.Send(api.ExecOutput{Exited: true, Result: &api.ExecResult{ExitCode: code}})
	}
	if err != nil {
		reason := err.Error()
		shortened := strings.ToValidUTF8(reason[:min(len(reason), maxCloseReason)], "")
		closing = websocket.FormatCloseMessage(websocket.CloseInternalServerErr, shortened)
	}
	// Closing while input still arrives would reset the connection, and lose unread output.
	if conn.WriteControl(websocket.CloseMessage, closing, time.Now().Add(execLinger)) == nil {
		retry.Sleep(ctx, execLinger)
	}
}

// listen passes on the caller's messages until the connection ends.
func listen(conn *websocket.Conn, input io.WriteCloser, sizes chan driver.TerminalSize) {
	conn.SetReadLimit(maxExecMessage)
	for {
		var message api.ExecInput
		if conn.ReadJSON(&message) != nil {
			return
		}
		if stdin := message.Stdin; stdin != nil {
			if len(stdin.Data) > 0 {
				_, _ = input.Write(stdin.Data) // The command may have ended.
			}
			if stdin.Close {
				input.Close()
			}
		}
		if size := message.TTYSize; size != nil {
			select {
			case <-sizes: // Only the latest counts.
			default:
			}
			sizes <- driver.TerminalSize{Width: size.Width, Height: size.Height}
		}
	}
}
