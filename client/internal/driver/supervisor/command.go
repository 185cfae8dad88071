package supervisor

import (
	"cmp"
	"context"
	"errors"
	"io"
	"os"
	"strings"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/berth-scheduler/berth/client/internal/driver"
)

// endOfFile is the key that ends a terminal's input.
const endOfFile = "\x04"

// Exec implements driver.Executor. It may leave a Read of command.Stdin waiting.
func (c *Client) Exec(ctx context.Context, runID string, command *driver.Command) (int, error) {
	if len(command.Args) == 0 {
		return 0, errors.New("there is no command to run")
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	stdin := cmp.Or[io.Reader](command.Stdin, strings.NewReader(""))
	var output sync.WaitGroup
	code, err := c.exec(ctx, runID, command.Args, command.TTY, func(streams []*os.File) {
		for _, stream := range streams {
			context.AfterFunc(ctx, func() { stream.Close() })
		}
		// The copies fail for a command that does not read all that it is sent.
		if command.TTY {
			terminal := streams[0]
			go func() { _, _ = io.Copy(terminal, io.MultiReader(stdin, strings.NewReader(endOfFile))) }()
			go followSize(ctx, terminal, command.Resize)
			output.Go(func() { carry(command.Stdout, terminal) })
			return
		}
		go func() {
			_, _ = io.Copy(streams[0], stdin)
			streams[0].Close()
		}()
		output.Go(func() { carry(command.Stdout, streams[1]) })
		output.Go(func() { carry(command.Stderr, streams[2]) })
	})
	if err != nil {
		cancel()
	}
	output.Wait()
	return code, err
}

// carry copies output until the other end is closed, which a terminal reports as an error.
func carry(w io.Writer, stream *os.File) {
	if w != nil {
		_, _ = io.Copy(w, stream)
	}
	// The command must not block on output that nobody takes.
	_, _ = io.Copy(io.Discard, stream)
}

func followSize(ctx context.Context, terminal *os.File, sizes <-chan driver.TerminalSize) {
	// After Fd, Close would no longer interrupt a Read.
	raw, err := terminal.SyscallConn()
	for err == nil {
		select {
		case size, open := <-sizes:
			if !open {
				return
			}
			err = raw.Control(func(fd uintptr) {
				_ = unix.IoctlSetWinsize(int(fd), unix.TIOCSWINSZ, &unix.Winsize{Row: size.Height, Col: size.Width})
			})
		case <-ctx.Done():
			return
		}
	}
}
