package alloc

import (
	"context"
	"encoding/json"
	"errors"
	"io"
	"net/url"
	"os"
	"os/signal"
	"strings"
	"syscall"

	"github.com/spf13/cobra"
	"golang.org/x/term"

	"github.com/berth-scheduler/berth/command/internal/cli"
	"github.com/berth-scheduler/berth/internal/api"
	apiclient "github.com/berth-scheduler/berth/internal/api/client"
)

func ExecCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "exec ALLOC COMMAND [ARG...]",
		Short: "Run a command inside a task",
		Long:  "Run a command inside a task, as its user and with its environment, and exit as the command does.\nFlags come before ALLOC.",
		Example: `berth alloc exec 5e3a81c2 /bin/sh
			berth alloc exec -task web -job shop ls -l /local`,
		Args:              cli.Takes(2, -1),
		ValidArgsFunction: completesAllocOrJob,
		Annotations:       map[string]string{cli.TakesCommand: ""},
	}
	cmd.Flags().SetInterspersed(false)
	var choice Choice
	choice.addFlags(cmd)
	task := cmd.Flags().String("task", "", "The task's `name`, if the allocation has several")
	AddExecFlags(cmd)
	return cli.Connected(cmd, func(s *cli.Session, args []string) error {
		words := args[1:]
		if words[0] == "--" && len(words) > 1 {
			words = words[1:]
		}
		alloc, err := choice.Find(s, args[0])
		if err != nil {
			return err
		}
		name, err := chooseTask(alloc, *task)
		if err != nil {
			return err
		}
		command, err := json.Marshal(words)
		if err != nil {
			return err
		}
		return Exec(s, "client/allocation/"+alloc.ID+"/exec", url.Values{"task": {name}, "command": {string(command)}})
	})
}

func AddExecFlags(cmd *cobra.Command) {
	cmd.Flags().Bool("i", true, "Pass stdin to the command")
	cmd.Flags().Bool("t", false, "Give the command a terminal; the default if stdin and stdout are one")
	cmd.Flags().String("e", "~", "The `character` that, with a dot after it at the start of a line, leaves a terminal; or none")
}

// Exec joins the session's streams to a command in a task.
func Exec(s *cli.Session, path string, query url.Values) error {
	streams := apiclient.ExecStreams{Stdin: s.Cmd.InOrStdin(), Stdout: s.Out, Stderr: s.Stderr.Out}
	keyboard, hasKeyboard := cli.TerminalOf(streams.Stdin)
	tty, escape := s.Is("t"), s.Flag("e")
	if !s.Cmd.Flags().Changed("t") {
		tty = s.Is("i") && hasKeyboard && cli.IsTerminal(s.Out)
	}
	switch {
	case escape != "none" && len(escape) != 1:
		return cli.UsageError(s.Cmd, "-e takes one character, or none")
	case tty && !s.Is("i"):
		return cli.UsageError(s.Cmd, "-t needs -i")
	case !s.Is("i"):
		streams.Stdin = strings.NewReader("")
	}
	ctx, leave := context.WithCancelCause(s.Ctx)
	defer leave(nil)
	if tty && hasKeyboard {
		// The terminal must be restored however the session ends.
		var release context.CancelFunc
		ctx, release = signal.NotifyContext(ctx, os.Interrupt, syscall.SIGTERM, syscall.SIGHUP)
		defer release()
		before, err := term.MakeRaw(keyboard)
		if err != nil {
			return err
		}
		defer func() { _ = term.Restore(keyboard, before) }()
		streams.Resize = watchSize(ctx, keyboard)
		if escape != "none" {
			streams.Stdin = &escapeReader{r: streams.Stdin, escape: escape[0], leave: func() { leave(errLeft) }}
		}
	}
	query["tty"] = cli.FlagValue(tty)
	code, err := s.Client.Exec(ctx, path, query, streams)
	switch {
	case errors.Is(context.Cause(ctx), errLeft):
		return nil
	case err != nil || code == 0:
		return err
	}
	return cli.ExitCode(code)
}

var errLeft = errors.New("the user left the session")

// watchSize sends a terminal's size now, and at each change.
func watchSize(ctx context.Context, fd int) <-chan api.TerminalSize {
	sizes, changes := make(chan api.TerminalSize), make(chan os.Signal, 1)
	changes <- syscall.SIGWINCH
	signal.Notify(changes, syscall.SIGWINCH)
	go func() {
		defer signal.Stop(changes)
		for ctx.Err() == nil {
			select {
			case <-ctx.Done():
			case <-changes:
				if width, height, err := term.GetSize(fd); err == nil {
					select {
					case sizes <- api.TerminalSize{Width: uint16(width), Height: uint16(height)}:
					case <-ctx.Done():
					}
				}
			}
		}
	}()
	return sizes
}

// escapeReader watches for the escape character at the start of a line, as ssh does.
// With a dot after it the user leaves; typed twice it is sent once.
type escapeReader struct {
	r      io.Reader
	escape byte
	leave  func()

	midLine, escaped bool
	pending          []byte
	err              error
}

func (e *escapeReader) Read(buffer []byte) (int, error) {
	for len(e.pending) == 0 && e.err == nil {
		var n int
		n, e.err = e.r.Read(buffer)
		e.scan(buffer[:n])
	}
	if len(e.pending) == 0 {
		return 0, e.err
	}
	n := copy(buffer, e.pending)
	e.pending = e.pending[n:]
	return n, nil
}

func (e *escapeReader) scan(typed []byte) {
	for _, key := range typed {
		switch {
		case e.escaped && key == '.':
			e.leave()
			e.err = io.EOF
			return
		case e.escaped && key != e.escape:
			e.pending = append(e.pending, e.escape)
		case !e.escaped && !e.midLine && key == e.escape:
			e.escaped = true
			continue
		}
		e.pending = append(e.pending, key)
		e.escaped, e.midLine = false, key != '\r' && key != '\n'
	}
}
