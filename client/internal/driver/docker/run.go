package docker

import (
	"context"
	"errors"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"time"

	"github.com/containerd/errdefs"
	"github.com/moby/moby/client"

	"github.com/berth-scheduler/berth/client/internal/driver"
)

// The labels by which a node knows its containers.
const (
	nodeLabel = "berth.node_id"
	runLabel  = "berth.run_id"
)

var errNotRunning = errors.New("the task's container is not running")

// record is what is kept of a run.
type record struct {
	// Name is saved before a container of that name is asked for.
	Name    string `json:",omitempty"`
	ImageID string `json:",omitempty"`
	// IPv6First says which of the container's addresses services advertise.
	IPv6First bool    `json:",omitempty"`
	Output    *output `json:",omitempty"` // nil if it is not collected
	// RelaysDNS is set if its name server is the bridge's address.
	RelaysDNS bool `json:",omitempty"`

	// These are saved once the container is known to have started.
	ContainerID string    `json:",omitempty"`
	StartedAt   time.Time `json:",omitzero"`
	Cgroup      string    `json:",omitempty"`

	// StoppedAt and KillAt are saved before the signal is sent, and Signalled after.
	StoppedAt time.Time `json:",omitzero"`
	KillAt    time.Time `json:",omitzero"`
	Signalled bool      `json:",omitempty"`

	// Exit is saved once the logs are complete.
	Exit *driver.Exit `json:",omitempty"`
}

// run is one start of a task.
type run struct {
	*Driver
	id string

	// stopping ends when Stop is called, and gives up a start that is under way.
	stopping context.Context
	stop     context.CancelFunc
	// launching is held while the container may be on its way to running.
	launching sync.Mutex
	// waiting admits one Wait at a time, so that the exit is saved once.
	waiting sync.Mutex

	saving sync.Mutex
	record record
	// forgotten keeps a Stop that returns late from saving the record again.
	forgotten bool
}

// run returns the run, which is new if it was not known.
func (d *Driver) run(id string) *run {
	d.mu.Lock()
	defer d.mu.Unlock()
	r := d.runs[id]
	if r == nil {
		r = &run{Driver: d, id: id}
		r.stopping, r.stop = context.WithCancel(context.Background())
		d.runs[id] = r
	}
	return r
}

// saved returns an empty record for a run that is not known.
func (d *Driver) saved(id string) record {
	d.mu.Lock()
	r := d.runs[id]
	d.mu.Unlock()
	if r == nil {
		return record{}
	}
	return r.current()
}

// Runs implements driver.Driver.
func (d *Driver) Runs() ([]string, error) {
	d.mu.Lock()
	defer d.mu.Unlock()
	return slices.Collect(maps.Keys(d.runs)), nil
}

func (r *run) current() record {
	r.saving.Lock()
	defer r.saving.Unlock()
	return r.record
}

// update applies the change even if it cannot be saved.
func (r *run) update(change func(*record)) error {
	r.saving.Lock()
	defer r.saving.Unlock()
	change(&r.record)
	if r.forgotten {
		return nil
	}
	return r.records.Save(r.id, &r.record)
}

func (r *run) erase() error {
	r.saving.Lock()
	defer r.saving.Unlock()
	r.forgotten = true
	return errors.Join(r.pins().remove(), os.RemoveAll(r.filesDir()), r.records.Remove(r.id))
}

// note is update for what must go ahead on a full disk too, such as a stop.
func (r *run) note(change func(*record)) {
	if err := r.update(change); err != nil {
		r.config.Log.Warn("cannot save the record of a container", "run_id", r.id, "error", err)
	}
}

// filesDir holds what is mounted into the run's containers.
func (r *run) filesDir() string { return filepath.Join(r.config.Dir, "files", r.id) }

func (r *run) pins() *pins { return &pins{dir: filepath.Join(r.config.pinDir(), r.id)} }

func (r *run) labels() map[string]string {
	return map[string]string{nodeLabel: r.config.NodeID, runLabel: r.id}
}

// remove kills and deletes a container, with its anonymous volumes.
func (d *Driver) remove(ctx context.Context, nameOrID string) error {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	_, err := d.engine.api(ctx).ContainerRemove(ctx, nameOrID, client.ContainerRemoveOptions{Force: true, RemoveVolumes: true})
	// A conflict means that the daemon is removing it already.
	if errdefs.IsNotFound(err) || errdefs.IsConflict(err) {
		return nil
	}
	return err
}

// Forget implements driver.Driver. A container that cannot be removed now is left to the sweep,
// so that a daemon that is down does not hold up the allocation's release.
func (d *Driver) Forget(ctx context.Context, runID string) error {
	r := d.run(runID)
	if id := r.current().ContainerID; id != "" && d.config.RemoveContainers {
		if err := d.remove(ctx, id); ctx.Err() != nil {
			return ctx.Err()
		} else if err != nil {
			d.config.Log.Warn("cannot remove a container yet", "container", id, "error", err)
		}
	}
	if err := r.erase(); err != nil {
		return err
	}
	d.images.release(runID)
	d.mu.Lock()
	defer d.mu.Unlock()
	delete(d.runs, runID)
	return nil
}
