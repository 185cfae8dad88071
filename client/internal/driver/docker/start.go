package docker

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"time"

	"github.com/containerd/errdefs"
	"github.com/moby/moby/api/types/container"
	"github.com/moby/moby/client"

	"github.com/berth-scheduler/berth/client/internal/alloc/allocdir"
	"github.com/berth-scheduler/berth/client/internal/driver"
	"github.com/berth-scheduler/berth/internal/spec/driver/dockerconf"
)

// Start implements driver.Driver.
func (d *Driver) Start(ctx context.Context, runID string, task *driver.Task) (time.Time, error) {
	r := d.run(runID)
	r.launching.Lock()
	defer r.launching.Unlock()
	if err := r.settle(ctx); err != nil {
		return time.Time{}, err
	}
	if saved := r.current(); !saved.StartedAt.IsZero() || !saved.StoppedAt.IsZero() || saved.Exit != nil {
		return saved.StartedAt, nil
	}
	pins := r.pins()
	failure := r.launch(ctx, task, pins)
	// Whatever the requests returned, the daemon has the last word on whether it started.
	if err := r.settle(ctx); err != nil {
		return time.Time{}, err
	}
	if err := pins.settle(); err != nil {
		d.config.Log.Warn("cannot clear a container's mounts yet", "run_id", runID, "error", err)
	}
	if saved := r.current(); !saved.StartedAt.IsZero() || !saved.StoppedAt.IsZero() {
		return saved.StartedAt, nil
	}
	if failure == nil {
		failure = errors.New("the container was removed as it started")
	}
	return time.Time{}, failure
}

// settle finds out what became of a container that was asked for. One that has started is recorded,
// and one that has not is removed, so that it never will. The caller holds launching.
func (r *run) settle(ctx context.Context) error {
	saved := r.current()
	if saved.Name == "" || saved.ContainerID != "" {
		return nil
	}
	return r.untilSuccess(ctx, func() error {
		found, err := r.engine.inspect(ctx, saved.Name)
		if err != nil {
			return err
		}
		if found != nil && found.Config.Labels[runLabel] == r.id {
			if startedAt := parseTime(found.State.StartedAt); !startedAt.IsZero() {
				r.note(func(saved *record) {
					saved.ContainerID = found.ID
					saved.StartedAt = startedAt
					saved.Cgroup = cgroupOf(found.State.Pid, found.ID)
				})
				return nil
			}
			// Without force this fails if the container has started meanwhile.
			_, err := r.engine.api(ctx).ContainerRemove(ctx, found.ID, client.ContainerRemoveOptions{RemoveVolumes: true})
			if err != nil && !errdefs.IsNotFound(err) {
				return err
			}
		}
		r.note(func(saved *record) { saved.Name, saved.Output = "", nil })
		return nil
	})
}

func parseTime(text string) time.Time {
	at, _ := time.Parse(time.RFC3339Nano, text) // what has not happened is zero either way
	return at
}

func (r *run) launch(ctx context.Context, task *driver.Task, pins *pins) error {
	config, err := dockerconf.Decode(task.Config)
	if err != nil {
		return driver.Permanent(err)
	}
	wanted, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(r.stopping, cancel)()
	daemon, err := r.awaitDaemon(wanted, task.Progress)
	if err != nil {
		return err
	}
	p := &plan{plugin: &r.config.Plugin, daemon: daemon, task: task, config: config, filesDir: r.filesDir()}
	if err := p.build(r.labels(), r.config.Node()); err != nil {
		return driver.Permanent(err)
	}

	image, err := r.images.acquire(wanted, r.id, task, config)
	if err != nil {
		return err
	}
	if !slices.Contains(slices.Concat(image.RepoTags, image.RepoDigests), p.container.Image) {
		p.container.Image = image.ID
	}
	if err := pins.remove(); err != nil {
		return fmt.Errorf("clear the mounts of an earlier start: %w", err)
	}
	p.pins = pins
	pins.daemonRoot = daemon.root
	// A download takes long enough for the allocation's other tasks to change its files.
	if err := p.addMounts(); err != nil {
		return driver.Permanent(err)
	}
	if err := allocdir.Dir(task.AllocDir).Admit(daemon.root); err != nil {
		return err
	}
	var logs *output
	if !task.Logs.Disabled && !r.config.DisableLogCollection && p.host.LogConfig.Type != "none" {
		logs, err = newOutput(task, config.TTY)
		if err != nil {
			return fmt.Errorf("open the task's logs: %w", err)
		}
	}
	name := containerName(task)
	if err := r.vacate(ctx, name); err != nil {
		return err
	}
	relayed := p.needsRelay() && r.relayDNS(ctx, daemon)
	if relayed {
		p.host.DNS = []netip.Addr{daemon.bridgeIP}
	}
	if err := r.update(func(saved *record) {
		saved.RelaysDNS = relayed
		saved.Name = name
		saved.ImageID = image.ID
		saved.IPv6First = config.AdvertiseIPv6
		saved.Output = logs
	}); err != nil {
		return fmt.Errorf("save the record of the container: %w", err)
	}
	if p.joinsGroup() {
		helper, err := r.openHelper(ctx, task.NetworkNamespace, p.hostname())
		if err != nil {
			return fmt.Errorf("enter the group's network: %w", err)
		}
		defer helper.close(ctx)
		p.host.NetworkMode = helper.networkMode()
	}
	created, err := r.engine.api(ctx).ContainerCreate(ctx, client.ContainerCreateOptions{
		Name: name, Config: &p.container, HostConfig: &p.host, NetworkingConfig: p.networking,
	})
	if errdefs.IsInvalidArgument(err) {
		return driver.Permanent(fmt.Errorf("create the container: %w", err))
	} else if err != nil {
		return fmt.Errorf("create the container: %w", err)
	}
	if found, err := r.engine.inspect(ctx, created.ID); err != nil {
		return fmt.Errorf("inspect the container: %w", err)
	} else if found != nil && found.Image != image.ID {
		return fmt.Errorf("the name %s passed to another image while the container was made", p.container.Image)
	}
	for _, warning := range created.Warnings {
		task.Progress("Docker warns: " + warning)
	}
	if err := r.collect(wanted, created.ID, false); r.stopping.Err() != nil {
		return r.stopping.Err()
	} else if err != nil {
		r.config.Log.Warn("cannot copy a container's output yet", "container", created.ID, "error", err)
	}
	if _, err := r.engine.api(ctx).ContainerStart(ctx, created.ID, client.ContainerStartOptions{}); err != nil {
		return fmt.Errorf("start the container: %w", err)
	}
	return nil
}

// vacate frees the name, which the task's previous container may still have.
func (r *run) vacate(ctx context.Context, name string) error {
	earlier, err := r.engine.inspect(ctx, name)
	if err != nil || earlier == nil {
		return err
	}
	if earlier.Config.Labels[nodeLabel] != r.config.NodeID {
		return fmt.Errorf("a container that is not this node's has the name %s: remove or rename it", name)
	}
	if err := r.remove(ctx, earlier.ID); err != nil {
		return fmt.Errorf("remove the task's previous container: %w", err)
	}
	// Forget may be removing it too.
	return r.await(ctx, earlier.ID, container.WaitConditionRemoved)
}
