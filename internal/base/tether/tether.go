// Package tether runs a command that cannot outlive the calling process, or a lease that the caller renews.
//
// A killed or frozen process can stop nothing, so the command is the child of a guard: the running program,
// executed again. Importing this package is all that the program has to do for that.
package tether

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"strconv"
	"syscall"
	"time"
)

// ErrLapsed says that the command was stopped because its lease ran out.
var ErrLapsed = errors.New("it was not renewed in time")

// Command is what to run, and for how long.
type Command struct {
	Line           []string
	Stdin          io.Reader
	Stdout, Stderr io.Writer
	// Foreground keeps the command in the caller's process group, so that it can read from a terminal.
	Foreground bool
	// Grace is the time from SIGTERM to SIGKILL.
	Grace time.Duration
	// Until is when the lease ends, and Renewals brings later times.
	Until    time.Time
	Renewals <-chan time.Time
}

// order goes to the guard. The first starts the command, and the end of the connection stops it.
type order struct {
	Foreground bool
	Grace      time.Duration
	Lease      time.Duration // from now
	Stop       bool
	// Leave lets what a finished command has left in the background run on.
	Leave bool
}

// notice comes from the guard: one when the command has started, and one when it has ended.
type notice struct {
	PID      int
	Error    string
	Ended    bool
	ExitCode int // 128 plus the signal, if one ended it
	Lapsed   bool
}

// Run returns the command's exit code. When ctx ends, it stops the command and its descendants, and waits for them.
func (c Command) Run(ctx context.Context) (int, error) {
	guard, link, err := c.startGuard()
	if err != nil {
		return 0, fmt.Errorf("start the command's guard: %w", err)
	}
	last := c.attend(ctx, link)
	link.Close()
	guardErr := guard.Wait()
	switch {
	case last.Error != "":
		return 0, errors.New(last.Error)
	case !last.Ended:
		if last.PID != 0 {
			_ = syscall.Kill(target(last.PID, c.Foreground), syscall.SIGKILL) // it may have died with its guard
		}
		return 0, fmt.Errorf("the command was killed, because its guard ended: %w", guardErr)
	case last.Lapsed:
		return last.ExitCode, ErrLapsed
	}
	return last.ExitCode, nil
}

func (c Command) startGuard() (*exec.Cmd, *os.File, error) {
	self, err := executable()
	if err != nil {
		return nil, nil, err
	}
	syscall.ForkLock.RLock()
	ends, err := syscall.Socketpair(syscall.AF_UNIX, syscall.SOCK_STREAM, 0)
	if err == nil {
		syscall.CloseOnExec(ends[0])
	}
	syscall.ForkLock.RUnlock()
	if err != nil {
		return nil, nil, err
	}
	// The guard's end keeps its number, so that it hides no descriptor that the command is to inherit.
	defer syscall.Close(ends[1])
	link := os.NewFile(uintptr(ends[0]), "guard")
	guard := &exec.Cmd{
		Path: self, Args: append([]string{guardName, strconv.Itoa(ends[1])}, c.Line...),
		Stdin: c.Stdin, Stdout: c.Stdout, Stderr: c.Stderr, WaitDelay: c.Grace,
	}
	if err := guard.Start(); err != nil {
		link.Close()
		return nil, nil, err
	}
	return guard, link, nil
}

// attend returns the guard's last notice once that has exited.
func (c Command) attend(ctx context.Context, link *os.File) (last notice) {
	notices := receive[notice](link)
	// If the guard is gone, its notices end too.
	send := func(o order) { _ = json.NewEncoder(link).Encode(o) }
	send(order{Foreground: c.Foreground, Grace: c.Grace, Lease: time.Until(c.Until)})
	for done := ctx.Done(); ; {
		select {
		case until := <-c.Renewals:
			send(order{Lease: time.Until(until)})
		case <-done:
			done = nil
			send(order{Stop: true})
		case next, ok := <-notices:
			if !ok {
				return last
			}
			last = next
			if last.Ended && ctx.Err() == nil {
				send(order{Leave: true})
			}
		}
	}
}

// receive decodes messages until the connection ends, and then closes the channel.
func receive[Message any](link io.Reader) <-chan Message {
	messages := make(chan Message)
	go func() {
		defer close(messages)
		for decoder := json.NewDecoder(link); ; {
			var message Message
			if decoder.Decode(&message) != nil {
				return
			}
			messages <- message
		}
	}()
	return messages
}

// target names the command to kill(2), with its process group if that is its own.
func target(pid int, foreground bool) int {
	if foreground {
		return pid
	}
	return -pid
}
