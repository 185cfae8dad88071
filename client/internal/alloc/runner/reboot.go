package runner

import (
	"context"
	"errors"

	"github.com/berth-scheduler/berth/internal/base/boot"
	structs "github.com/berth-scheduler/berth/nomad-structs"
)

func (r *Runner) noteBoot(context.Context) (err error) {
	r.BootID, err = boot.ID()
	return err
}

// sameBoot notices a reboot also where no mount or namespace is gone to show it.
func (r *Runner) sameBoot() error {
	current, err := boot.ID()
	switch {
	case err != nil:
		r.log.Warn("cannot tell whether the host has rebooted", "error", err)
	case r.BootID == "": // an older agent set it up
		r.BootID, r.unsaved = current, true
	case r.BootID != current:
		return errors.New("the host has rebooted")
	}
	return nil
}

// rewind follows each set-up. If a main task is still to run, so are the prestart and poststart tasks that had
// finished: their work went with the old secrets, network or mounts. A finished main task is not repeated.
func (r *Runner) rewind() {
	if r.ending() {
		return
	}
	for _, spec := range r.Alloc.Group().Tasks {
		t := r.Tasks[spec.Name]
		switch {
		case !t.dead():
			t.markUnstarted()
		case isPrestart(spec), hook(spec) == structs.TaskLifecycleHookPoststart:
			r.revive(t, reasonRebuilt)
		}
	}
}

// skipsPoststop reports whether poststop tasks must end without running. A stopped allocation
// that has lost its set-up gets it again for them, unless that could take what another now has.
func (r *Runner) skipsPoststop() (bool, structs.TaskEvent) {
	alloc := r.Alloc
	movable := len(alloc.Addresses) > 0 || len(alloc.Volumes) > 0 || alloc.ENI != nil
	switch {
	case r.aborting || r.Ready || !r.stopped():
		return r.aborting, structs.TaskEvent{}
	case !r.SetUpLost: // no task has run
		return true, structs.TaskEvent{}
	case r.dropped || alloc.ClientStatus == structs.AllocClientLost && movable:
		return true, setupEvent("Not run: the allocation's set-up is gone, and its ports, addresses or volumes may be another's by now")
	}
	return false, structs.TaskEvent{}
}
