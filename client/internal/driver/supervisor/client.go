package supervisor

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"sync"
	"syscall"
	"time"

	"github.com/hashicorp/go-hclog"

	"github.com/berth-scheduler/berth/client/internal/driver"
	"github.com/berth-scheduler/berth/internal/base/durable"
	"github.com/berth-scheduler/berth/internal/base/retry"
)

// Client talks to the supervisor of one directory, and starts one when needed. A driver whose
// tasks are the supervisor's children embeds it, and adds Fingerprint, Start and Runs.
//
// Its methods keep trying until the supervisor answers or their context ends,
// because a request without an answer may have taken effect.
type Client struct {
	dir string
	log hclog.Logger

	mu   sync.Mutex
	held net.Conn
}

// NewClient checks the records in dir. It starts nothing.
func NewClient(dir string, log hclog.Logger) (*Client, error) {
	// A live supervisor only replaces whole files, so it is safe to read along.
	if _, err := records(dir).LoadAll(); err != nil {
		return nil, err
	}
	return &Client{dir: dir, log: log}, nil
}

// start starts the run unless it has been started or stopped before, and
// returns when it began.
func (c *Client) start(ctx context.Context, runID string, spec *Spec) (time.Time, error) {
	reply, err := c.call(ctx, request{Op: opStart, RunID: runID, Spec: spec})
	return reply.StartedAt, err
}

// Wait blocks until the run has ended.
func (c *Client) Wait(ctx context.Context, runID string) (driver.Exit, error) {
	reply, err := c.call(ctx, request{Op: opWait, RunID: runID})
	if err != nil {
		return driver.Exit{}, err
	}
	return *reply.Exit, nil
}

// Stop signals the run's first process, and has all of them killed after
// timeout. Only the first call counts. A run that is unknown will never start.
func (c *Client) Stop(ctx context.Context, runID, signalName string, timeout time.Duration) error {
	signal, err := parseSignal(signalName)
	if err != nil {
		// An update can bring a bad name, and the task must stop all the same.
		signal = syscall.SIGINT
	}
	_, err = c.call(ctx, request{Op: opStop, RunID: runID, Signal: signal, Timeout: timeout})
	return err
}

// Forget drops the record of a run that has ended.
func (c *Client) Forget(ctx context.Context, runID string) error {
	_, err := c.call(ctx, request{Op: opForget, RunID: runID})
	return err
}

// exec runs a command beside a living run, and returns its exit code. Unlike the other
// requests it is made once. Whatever the command has started is killed when it exits,
// or when ctx ends. Once it runs, started gets its stdin, stdout and stderr or else
// its terminal, and must see that they are closed.
func (c *Client) exec(ctx context.Context, runID string, args []string, tty bool, started func([]*os.File)) (int, error) {
	reply, err := c.exchange(ctx, request{Version: protocolVersion, Op: opExec, RunID: runID, Args: args, TTY: tty}, started)
	switch {
	case err != nil:
		return 0, cmp.Or(ctx.Err(), fmt.Errorf("no answer from the task supervisor: %w", err))
	case reply.Error != "":
		return 0, errors.New(reply.Error)
	}
	return reply.Exit.Code, nil
}

// Close lets the supervisor exit once it has no tasks.
func (c *Client) Close() {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.held != nil {
		c.held.Close()
		c.held = nil
	}
}

func (c *Client) call(ctx context.Context, req request) (answer, error) {
	req.Version = protocolVersion
	var backoff retry.Backoff
	for {
		reply, err := c.exchange(ctx, req, closeFiles)
		switch {
		case err == nil && reply.Error != "":
			return answer{}, remoteError{reply.Error, reply.Errno}
		case err == nil:
			return reply, nil
		case ctx.Err() == nil && !errors.Is(err, durable.ErrLocked):
			c.log.Warn("no answer from the task supervisor; trying again", "error", err)
		}
		if !backoff.Wait(ctx) {
			return answer{}, ctx.Err()
		}
	}
}

func (c *Client) exchange(ctx context.Context, req request, take func([]*os.File)) (answer, error) {
	var reply answer
	if err := ctx.Err(); err != nil {
		return reply, err
	}
	conn, err := c.connect()
	if err != nil {
		return reply, err
	}
	defer conn.Close()
	defer context.AfterFunc(ctx, func() { conn.Close() })()
	if err := json.NewEncoder(conn).Encode(req); err != nil {
		return reply, err
	}
	first, files, err := receiveFiles(conn)
	if err != nil {
		return reply, err
	}
	if len(files) > 0 {
		take(files)
	}
	err = json.NewDecoder(io.MultiReader(bytes.NewReader(first), conn)).Decode(&reply)
	return reply, err
}

func (c *Client) connect() (*net.UnixConn, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.held != nil {
		conn, err := c.dial()
		if !absent(err) {
			return conn, err
		}
		c.held.Close()
		c.held = nil
	}
	held, err := c.dial()
	if absent(err) {
		err = c.spawn()
		if err == nil {
			held, err = c.dial()
		}
	}
	if err != nil {
		return nil, err
	}
	if err := json.NewEncoder(held).Encode(request{Version: protocolVersion, Op: opHold}); err != nil {
		held.Close()
		return nil, err
	}
	c.held = held
	return c.dial()
}

func absent(err error) bool {
	return errors.Is(err, syscall.ENOENT) || errors.Is(err, syscall.ECONNREFUSED)
}

func (c *Client) dial() (*net.UnixConn, error) {
	dir, err := os.Open(c.dir)
	if err != nil {
		return nil, err
	}
	defer dir.Close()
	return net.DialUnix("unix", nil, &net.UnixAddr{Name: socketPath(dir)})
}

// spawn starts a supervisor and waits until it listens.
func (c *Client) spawn() error {
	if err := os.MkdirAll(records(c.dir).Path, 0o700); err != nil {
		return err
	}
	log, err := os.OpenFile(filepath.Join(c.dir, logName), os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600)
	if err != nil {
		return err
	}
	defer log.Close()
	outcome, outcomeEnd, err := os.Pipe()
	if err != nil {
		return err
	}
	defer outcome.Close()
	cmd := &exec.Cmd{
		// This is the running program even if an upgrade has replaced its file.
		Path: "/proc/self/exe", Args: []string{"berth-supervisor", c.dir},
		Env: []string{dirVariable + "=" + c.dir}, Dir: "/",
		Stdout: outcomeEnd, Stderr: log,
		// A session of its own keeps the terminal's signals away.
		SysProcAttr: &syscall.SysProcAttr{Setsid: true},
	}
	err = cmd.Start()
	outcomeEnd.Close()
	if err != nil {
		return fmt.Errorf("start the task supervisor: %w", err)
	}
	go func() { _ = cmd.Wait() }()

	switch said, _ := io.ReadAll(outcome); string(said) {
	case startedReady:
		return nil
	case startedLocked:
		return durable.ErrLocked
	default:
		return fmt.Errorf("the task supervisor did not start: see %s", log.Name())
	}
}
