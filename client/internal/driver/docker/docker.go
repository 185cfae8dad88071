// Package docker runs tasks as containers, through the Docker Engine's API.
//
// The daemon keeps a container and its exit status while the agent is away, and the
// collector copies its output. The driver keeps a record of each run, saved before it asks the daemon for
// anything, and so knows its runs even when the daemon does not answer.
package docker

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"path/filepath"
	"sync"
	"sync/atomic"
	"time"

	"github.com/containerd/errdefs"
	"github.com/moby/moby/client"

	"github.com/berth-scheduler/berth/client/internal/driver"
	"github.com/berth-scheduler/berth/internal/base/durable"
	"github.com/berth-scheduler/berth/internal/base/retry"
	"github.com/berth-scheduler/berth/internal/spec/driver/dockerconf"
)

// Name is the driver's name in job files.
const Name = "docker"

// requestTimeout bounds a request that the daemon should answer at once.
const requestTimeout = time.Minute

// Config is what a Driver needs. The daemon must see Dir and AllocDir at the same paths.
type Config struct {
	dockerconf.Plugin
	driver.Host
}

// pinDir is for mounts that last while a container starts. A daemon that maps users must be able to reach it.
func (c Config) pinDir() string { return filepath.Join(c.AllocDir, ".pins") }

// Driver is the docker driver.
type Driver struct {
	config  Config
	engine  *engine
	images  *images
	records durable.Dir[record]
	// daemon is what the daemon last said of itself, and nil until it has.
	daemon atomic.Pointer[daemonFacts]
	// importing is held while the helper's image is made.
	importing   sync.Mutex
	bridgeRelay bridgeRelay
	// collectorStart is held while the collector may be starting.
	collectorStart sync.Mutex

	mu   sync.Mutex
	runs map[string]*run
}

var _ interface {
	driver.Fingerprinted
	driver.Caching
	driver.Executor
	driver.Metered
	driver.Watcher
} = (*Driver)(nil)

// Kind describes the driver of a node whose settings are plugin. Without any, it is off.
func Kind(plugin *dockerconf.Plugin) driver.Kind {
	if plugin == nil {
		return driver.Kind{
			Name: Name, Off: `add plugin "docker" {} to the agent's config`,
			Open: func(host driver.Host) (driver.Fingerprinted, error) { return nil, checkUnused(host.Dir) },
		}
	}
	return driver.Kind{
		Name: Name, Required: true,
		Open:     func(host driver.Host) (driver.Fingerprinted, error) { return Open(Config{Plugin: *plugin, Host: host}) },
		Diagnose: func(ctx context.Context) (string, error) { return diagnose(ctx, *plugin) },
	}
}

// diagnose asks a daemon for its version, without the driver's files.
func diagnose(ctx context.Context, plugin dockerconf.Plugin) (string, error) {
	engine, err := openEngine(plugin)
	if err != nil {
		return "", err
	}
	defer engine.closeIdle()
	d := &Driver{config: Config{Plugin: plugin}, engine: engine}
	facts, err := d.learn(ctx)
	if err != nil {
		return "", errors.New(d.describeFailure(err))
	}
	return "Docker " + facts.version, nil
}

// Open reads the driver's records. It does not contact the daemon.
func Open(config Config) (*Driver, error) {
	engine, err := openEngine(config.Plugin)
	if err != nil {
		return nil, err
	}
	d := &Driver{config: config, engine: engine, records: records(config.Dir), runs: map[string]*run{}}
	if err := os.MkdirAll(d.records.Path, 0o700); err != nil {
		return nil, err
	}
	d.images, err = openImages(engine, config)
	if err != nil {
		return nil, err
	}
	saved, err := d.records.LoadAll()
	for id, adopted := range saved {
		// Saving raises an older format before the collector takes the run over.
		d.run(id).note(func(own *record) { *own = *adopted })
		d.images.use(id, adopted.ImageID)
	}
	return d, err
}

// records has format 2 since the collector copies the output. An agent that
// reads only format 1 would copy it too, and so must refuse these records.
func records(dir string) durable.Dir[record] {
	return durable.Dir[record]{Path: filepath.Join(dir, "runs"), Format: 2}
}

// checkUnused is for a node that goes without the driver. It fails if containers may still run,
// since their tasks would be taken for dead, and their ports and addresses for free.
func checkUnused(dir string) error {
	saved, err := records(dir).LoadAll()
	if len(saved) > 0 {
		return fmt.Errorf(`this node still has docker tasks: add plugin "docker" {} until they are stopped, `+
			"or remove %s once their containers are gone", dir)
	}
	return err
}

// unanswered reports whether a request failed without the daemon's answer, and so may have taken effect.
func unanswered(err error) bool {
	_, onTheWay := errors.AsType[net.Error](err)
	return onTheWay || client.IsErrConnectionFailed(err) || errdefs.IsUnavailable(err) ||
		errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) || errors.Is(err, context.Canceled)
}

// untilSuccess repeats attempt until it succeeds or ctx ends.
func (d *Driver) untilSuccess(ctx context.Context, attempt func() error) error {
	var backoff retry.Backoff
	for warned := false; ; warned = true {
		err := attempt()
		if err == nil {
			return nil
		}
		if ctx.Err() == nil && !warned {
			d.config.Log.Warn("a request to Docker failed; trying again", "error", err)
		}
		if !backoff.Wait(ctx) {
			return ctx.Err()
		}
	}
}
