package docker

import (
	"context"
	"slices"
	"time"

	"github.com/moby/moby/api/types/container"
	"github.com/moby/moby/client"
)

// collectGarbage sweeps whenever the daemon has arrived, and periodically.
func (d *Driver) collectGarbage(ctx context.Context, arrived <-chan struct{}) {
	var sweeps, collections <-chan time.Time
	if d.config.CollectImages {
		collections = time.Tick(min(max(d.config.ImageDelay/4, time.Second), time.Minute))
	}
	for {
		select {
		case <-ctx.Done():
			return
		case <-collections:
			d.images.collect(ctx, d.config.ImageDelay)
			continue
		case <-arrived:
		case <-sweeps:
		}
		if d.config.CollectDangling {
			if err := d.sweep(ctx); err != nil && !unanswered(err) {
				d.config.Log.Warn("cannot remove dangling containers", "error", err)
			}
			sweeps = time.After(d.config.DanglingPeriod)
		}
	}
}

// DropCache implements driver.Caching. It removes unused images without waiting for image_delay.
func (d *Driver) DropCache(ctx context.Context) {
	if d.config.CollectImages {
		d.images.collect(ctx, 0)
	}
}

// sweep removes the containers that carry this node's ID and belong to none of its runs.
// A run is known before its container exists, so a new container needs no grace.
func (d *Driver) sweep(ctx context.Context) error {
	listing, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	mine, err := d.engine.api(listing).ContainerList(listing, client.ContainerListOptions{
		All: true, Filters: client.Filters{}.Add("label", nodeLabel+"="+d.config.NodeID),
	})
	if err != nil {
		return err
	}
	runs, _ := d.Runs()
	for _, c := range mine.Items {
		run, isHelper := c.Labels[runLabel], c.Labels[helperLabel] != ""
		// An agent that died may have left a helper that never started.
		needed := slices.Contains(runs, run) && (!isHelper || d.saved(run).ContainerID == "")
		kept := !d.config.RemoveContainers && !isHelper && c.State == container.StateExited
		switch {
		case needed || kept:
		case d.config.DanglingDryRun:
			d.config.Log.Info("found a dangling container, and left it for dry_run", "container", c.ID)
		default:
			if err := d.remove(ctx, c.ID); err != nil {
				return err
			}
			d.config.Log.Info("removed a dangling container", "container", c.ID)
		}
	}
	return nil
}
