package runner

import (
	"context"
	"fmt"
	"time"

	"github.com/berth-scheduler/berth/client/internal/driver"
	"github.com/berth-scheduler/berth/internal/base/retry"
	structs "github.com/berth-scheduler/berth/nomad-structs"
)

// call speaks to a driver about one run, outside the runner's loop.
type call struct {
	runner    *Runner
	driver    driver.Driver
	name, run string
}

// start reports whether there is a run to wait for.
func (c call) start(ctx context.Context, described *driver.Task) bool {
	described.Progress = func(message string) {
		c.deliver(ctx, func(_ *structs.Task, t *task) {
			c.runner.emit(t, event(eventDriver, message, "driver_message", message))
		})
	}
	at, err := c.driver.Start(ctx, c.run, described)
	switch {
	case ctx.Err() != nil:
		return false
	case err != nil:
		c.deliver(ctx, func(spec *structs.Task, t *task) { c.runner.refused(spec, t, err) })
		return false
	case !at.IsZero():
		c.deliver(ctx, func(_ *structs.Task, t *task) { c.runner.started(t, at) })
	}
	return true
}

// abandon refuses a run that cannot be described. An earlier agent may have started it.
func (c call) abandon(ctx context.Context, cause error) {
	if !c.stop(ctx, "", 0) {
		return
	}
	if _, ended := c.await(ctx); ended {
		c.deliver(ctx, func(spec *structs.Task, t *task) { c.runner.refused(spec, t, cause) })
	}
}

func (c call) wait(ctx context.Context) {
	since := time.Now()
	if exit, ended := c.await(ctx); ended {
		c.deliver(ctx, func(spec *structs.Task, t *task) { c.runner.exited(spec, t, exit, since) })
	}
}

func (c call) await(ctx context.Context) (exit driver.Exit, ended bool) {
	ended = c.untilSuccess(ctx, "wait for", func() (err error) {
		exit, err = c.driver.Wait(ctx, c.run)
		return err
	})
	return exit, ended
}

func (c call) stop(ctx context.Context, signal string, timeout time.Duration) bool {
	return c.untilSuccess(ctx, "stop", func() error { return c.driver.Stop(ctx, c.run, signal, timeout) })
}

// untilSuccess repeats a request until it succeeds, since a task cannot be called dead
// on an error. It reports false if ctx ends first.
func (c call) untilSuccess(ctx context.Context, verb string, request func() error) bool {
	var backoff retry.Backoff
	for {
		err := request()
		if err == nil || ctx.Err() != nil {
			return err == nil
		}
		c.runner.log.Warn("cannot "+verb+" a task; trying again", "task", c.name, "error", err)
		if !backoff.Wait(ctx) {
			return false
		}
	}
}

// deliver runs apply in the runner's loop.
func (c call) deliver(ctx context.Context, apply func(*structs.Task, *task)) {
	r := c.runner
	// Once the loop has ended, no outcome matters.
	_ = r.inLoop(ctx, func() { apply(r.Alloc.Group().LookupTask(c.name), r.Tasks[c.name]) })
}

// missingDriver stands for a driver that this node lacks. It never has a run.
type missingDriver string

func (d missingDriver) Start(context.Context, string, *driver.Task) (time.Time, error) {
	return time.Time{}, driver.Permanent(fmt.Errorf("this node has no driver %q", string(d)))
}

func (missingDriver) Wait(context.Context, string) (driver.Exit, error) {
	return driver.Exit{At: time.Now(), Lost: true}, nil
}

func (missingDriver) Stop(context.Context, string, string, time.Duration) error   { return nil }
func (missingDriver) Signal(context.Context, string, string) error                { return nil }
func (missingDriver) Runs() ([]string, error)                                     { return nil, nil }
func (missingDriver) Usage(context.Context, string) (map[int]driver.Usage, error) { return nil, nil }
func (missingDriver) Forget(context.Context, string) error                        { return nil }
