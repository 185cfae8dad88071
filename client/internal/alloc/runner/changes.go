package runner

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"time"

	"github.com/berth-scheduler/berth/client/internal/driver"
	structs "github.com/berth-scheduler/berth/nomad-structs"
)

// announceChanges tells a running task of its changed templates, as their change_mode says.
func (r *Runner) announceChanges(ctx context.Context, spec *structs.Task, t *task, now time.Time) {
	state := t.files.templates
	if !state.Complete || t.Doomed || t.Restarting != nil || t.files.scripting {
		return
	}
	var changed []*structs.Template
	splay, anyChange := time.Duration(0), false
	for _, template := range spec.Templates {
		if state.Versions[template.DestPath].Content == t.Rendered[template.DestPath].Content {
			continue
		}
		anyChange = true
		if template.ChangeMode != "noop" {
			changed = append(changed, template)
			splay = max(splay, *template.Splay)
		}
	}
	if !anyChange {
		t.files.changeAt = time.Time{}
		return
	}
	if t.files.changeAt.IsZero() {
		t.files.changeAt = now.Add(rand.N(max(splay, 1)))
		r.wake()
	}
	if !now.Before(t.files.changeAt) {
		r.keepRendered(t)
		r.applyChanges(ctx, spec, t, changed)
		r.wake()
	}
}

// applyChanges lets a restart stand for all else, and sends each signal once.
func (r *Runner) applyChanges(ctx context.Context, spec *structs.Task, t *task, changed []*structs.Template) {
	var signals []string
	var scripts []*structs.ChangeScript
	for _, template := range changed {
		switch signal := strings.ToUpper(template.ChangeSignal); template.ChangeMode {
		case "restart":
			r.orderRestart(spec, t, "Template with change_mode restart re-rendered", false)
			return
		case "signal":
			if !slices.Contains(signals, signal) {
				signals = append(signals, signal)
			}
		case "script":
			scripts = append(scripts, template.ChangeScript)
		}
	}
	for _, signal := range signals {
		r.signalTask(ctx, spec, t, signal, "Template re-rendered")
	}
	if len(scripts) > 0 {
		r.runScripts(ctx, spec, t, scripts)
	}
}

func (r *Runner) runScripts(ctx context.Context, spec *structs.Task, t *task, scripts []*structs.ChangeScript) {
	c := call{runner: r, driver: r.driver(spec), name: spec.Name, run: t.Run}
	env := r.environment(spec)
	t.files.scripting = true
	r.calls.Go(func() {
		defer c.deliver(ctx, func(_ *structs.Task, t *task) { t.files.scripting = false })
		for _, script := range scripts {
			args := []string{env.Interpolate(script.Command)}
			for _, arg := range script.Args {
				args = append(args, env.Interpolate(arg))
			}
			err := c.exec(ctx, args, *script.Timeout)
			if ctx.Err() != nil {
				return
			}
			c.deliver(ctx, func(_ *structs.Task, t *task) {
				if t.Run == c.run && t.Restarting == nil && !t.Doomed {
					r.scriptEnded(t, script, err)
				}
			})
		}
	})
}

func (c call) exec(ctx context.Context, args []string, timeout time.Duration) error {
	executor, ok := c.driver.(driver.Executor)
	if !ok {
		return errors.New("the task's driver cannot run commands")
	}
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	code, err := executor.Exec(ctx, c.run, &driver.Command{Args: args})
	switch {
	case err == nil && code == 0:
		return nil
	case ctx.Err() != nil:
		return fmt.Errorf("it took longer than %v", timeout)
	case err == nil:
		return fmt.Errorf("it exited with code %d", code)
	}
	return err
}

func (r *Runner) scriptEnded(t *task, script *structs.ChangeScript, err error) {
	if err == nil {
		r.emit(t, templateEvent(fmt.Sprintf("Ran the change script %s", script.Command)))
		return
	}
	e := templateEvent(fmt.Sprintf("The change script %s failed: %v", script.Command, err))
	if script.FailOnError {
		t.Doomed = true
		r.blame(t, e)
	} else {
		r.emit(t, e)
	}
}
