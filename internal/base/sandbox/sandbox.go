// Package sandbox does what a job asks for in a child process, so that no job can take an agent down or act with its rights.
//
// The child is the running program, executed again. It has no privileges, next to no environment and limits on memory
// and time, and it ends with its parent, together with all that it has started.
package sandbox

import (
	"context"
	"errors"
	"fmt"
	"time"
)

// Kind is one kind of work. Its package has one variable of it, whose Serve it calls in init.
// All four types travel as gob. Work that asks nothing has Nothing for the last two.
type Kind[In, Out, Question, Answer any] struct {
	// Name shows in the list of processes.
	Name string
	// Do runs in the child.
	Do func(In, Parent[Question, Answer]) (Out, error)
	Limits
	// Children is how many may work at once. One tenant gets half of them.
	Children int

	pool pool
}

// Nothing is the question and the answer of work that needs none.
type Nothing bool

// Limits bound one piece of work.
type Limits struct {
	Memory int64
	// Output bounds its result and its questions together, which the parent has to hold.
	Output int64
	// CPU is time spent computing, which a busy machine does not inflate. Elapsed does not count the
	// wait for a slot. Either may be zero, for no limit.
	CPU, Elapsed time.Duration
}

// Parent is what work sees of its caller.
type Parent[Question, Answer any] struct {
	Ask func(Question) Answer
	// Mark says where the work is, for a LimitError.
	Mark func(string)
}

// Call is one piece of work.
type Call[In, Question, Answer any] struct {
	// Tenant owns the input. A child that has worked for one tenant never works for another.
	Tenant string
	Input  In
	// Answer is called in the goroutine of Run.
	Answer func(Question) Answer
	// Elapsed replaces that of the Kind.
	Elapsed time.Duration
	// Place, if set, gets the work a child of its own.
	Place *Place
}

// Place is what a child has besides its input.
type Place struct {
	// AsCaller leaves it the caller's user, directory and standard input, for work that the caller's own user asks for.
	AsCaller bool
	Env      []string // NAME=VALUE
	// Dir becomes its working directory, and its own. Unless OpensAnyDir, all must be able to pass through the parents.
	Dir string
	// Network is the path of a network namespace, and ResolvConf that of the settings which go with it. They need a Dir.
	Network, ResolvConf string
}

// ErrInterrupted marks a failure that is no fault of the work, which may well succeed later.
var ErrInterrupted = errors.New("the process for it failed")

// LimitError says that work was ended at one of its Limits.
type LimitError struct {
	// Excess is such as "needs more than 256 MiB of memory".
	Excess string
	// At is the work's last mark.
	At string
	// Late is set if the limit was Elapsed.
	Late bool
}

func (e *LimitError) Error() string { return "it " + e.Excess }

func (l Limits) memoryExcess() string {
	return fmt.Sprintf("needs more than %d MiB of memory", l.Memory>>20)
}

// report is a message from the child. One field is set, or else Done with those after it.
type report[Out, Question any] struct {
	Question Question
	Asks     bool
	Mark     string

	Done   bool
	Output Out
	Error  string
	// Grown is set if the child holds too much memory to be kept.
	Grown bool
}

// Run waits for a slot and does the work. Of an error from Do, only the text is kept.
// When it returns, nothing of the work is running.
func (k *Kind[In, Out, Question, Answer]) Run(ctx context.Context, call Call[In, Question, Answer]) (out Out, err error) {
	leave, err := k.pool.enter(ctx, call.Tenant)
	if err != nil {
		return out, err
	}
	defer leave()
	c, err := k.childFor(call)
	if err != nil {
		return out, fmt.Errorf("%w to start: %w", ErrInterrupted, err)
	}
	elapsed := k.Elapsed
	if call.Elapsed > 0 {
		elapsed = call.Elapsed
	}
	if elapsed > 0 {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeoutCause(ctx, elapsed, &LimitError{Excess: fmt.Sprintf("takes longer than %v", elapsed), Late: true})
		defer cancel()
	}
	spare := context.AfterFunc(ctx, c.hangUp)
	last, mark, err := k.exchange(c, call)
	if spare() && err == nil && !last.Grown && call.Place == nil {
		k.pool.keep(c)
	} else {
		c.end()
	}
	switch {
	case err == nil && last.Error != "":
		return out, errors.New(last.Error)
	case err == nil:
		return last.Output, nil
	case ctx.Err() != nil:
		err = context.Cause(ctx)
	default:
		err = c.explain(k.Limits)
	}
	if limit, ok := errors.AsType[*LimitError](err); ok {
		limit.At = mark
	}
	return out, err
}

// KeepSpare has one child started ahead from now on, so that a tenant's first work need not wait for that.
func (k *Kind[In, Out, Question, Answer]) KeepSpare() {
	// pause keeps the next start from competing with the work that took the last.
	const pause = 250 * time.Millisecond
	k.pool.sparing.Do(func() {
		go func() {
			for ; ; time.Sleep(pause) {
				if c, err := start(k.Name, "", k.Limits, Place{}); err == nil { // Run reports why none starts.
					k.pool.spare <- c
				}
			}
		}()
	})
}

func (k *Kind[In, Out, Question, Answer]) childFor(call Call[In, Question, Answer]) (*child, error) {
	if call.Place != nil {
		return start(k.Name, call.Tenant, k.Limits, *call.Place)
	}
	if c := k.pool.take(call.Tenant); c != nil {
		return c, nil
	}
	return start(k.Name, call.Tenant, k.Limits, Place{})
}

func (k *Kind[In, Out, Question, Answer]) exchange(c *child, call Call[In, Question, Answer]) (
	last report[Out, Question], mark string, err error,
) {
	c.allowance.N = k.Output
	for err = c.send.Encode(call.Input); err == nil; {
		var next report[Out, Question]
		err = c.receive.Decode(&next)
		switch {
		case err != nil:
		case next.Done:
			return next, mark, nil
		case next.Asks:
			err = c.send.Encode(call.Answer(next.Question))
		default:
			mark = next.Mark
		}
	}
	return last, mark, err
}
