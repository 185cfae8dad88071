// Package docker runs tasks as containers, through the Docker Engine's API.
//
// The daemon keeps a container, its output and its exit status while the agent is
// away. The driver keeps a record of each run, saved before it asks the daemon for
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
	"github.com/hashicorp/go-hclog"
	"github.com/moby/moby/client"

	"github.com/berth-scheduler/berth/client/internal/driver"
	"github.com/berth-scheduler/berth/internal/base/durable"
	"github.com/berth-scheduler/berth/internal/base/retry"
	"github.com/berth-scheduler/berth/internal/spec/driver/dockerconf"
	structs "github.com/berth-scheduler/berth/nomad-structs"
)

// Name is the driver's name in job files.
const Name = "docker"

// requestTimeout bounds a request that the daemon should answer at once.
const requestTimeout = time.Minute

// Config is what a Driver needs.
type Config struct {
	dockerconf.Plugin
	// Dir is the driver's own. The daemon must see it, like the allocations' directories, at the same path.
	Dir string
	// PinDir is for mounts that last while a container starts. A daemon that maps users must be able to reach it.
	PinDir string
	NodeID string
	Node   func() *structs.Node
	Log    hclog.Logger
}

// Driver is the docker driver.
type Driver struct {
	config  Config
	engine  *engine
	images  *images
	records durable.Dir[record]
	// daemon is what the daemon last said of itself, and nil until it has.
	daemon atomic.Pointer[daemonFacts]
	// importing is held while the door's image is made.
	importing   sync.Mutex
	bridgeRelay bridgeRelay
	standIn     standIn

	mu   sync.Mutex
	runs map[string]*run
}

var _ interface {
	driver.Contained
	driver.Executor
	driver.Metered
} = (*Driver)(nil)

// Open reads the driver's records. It does not contact the daemon.
func Open(config Config) (*Driver, error) {
	engine, err := openEngine(config.Plugin)
	if err != nil {
		return nil, fmt.Errorf(`cannot use the Docker endpoint: %w: correct DOCKER_HOST, or the plugin "docker" block`, err)
	}
	d := &Driver{config: config, engine: engine, records: records(config.Dir), runs: map[string]*run{}}
	if err := os.MkdirAll(d.records.Path, 0o700); err != nil {
		return nil, err
	}
	if err := dismissStandIn(config.Dir); err != nil {
		return nil, err
	}
	d.images, err = openImages(engine, config)
	if err != nil {
		return nil, err
	}
	saved, err := d.records.LoadAll()
	for id, record := range saved {
		d.run(id).record = *record
		d.images.use(id, record.ImageID)
	}
	return d, err
}

func records(dir string) durable.Dir[record] {
	return durable.Dir[record]{Path: filepath.Join(dir, "runs"), Format: 1}
}

// CheckUnused is for a node that goes without the driver. It fails if containers may still run,
// since their tasks would be taken for dead, and their ports and addresses for free.
func CheckUnused(dir string) error {
	saved, err := records(dir).LoadAll()
	if len(saved) > 0 {
		return fmt.Errorf(`this node still has docker tasks: add plugin "docker" {} until they are stopped, `+
			"or remove %s once their containers are gone", dir)
	}
	return err
}

// Contained implements driver.Contained.
func (*Driver) Contained() {}

// unanswered reports whether a request failed without the daemon's verdict, and so may have taken effect.
func unanswered(err error) bool {
	_, onTheWay := errors.AsType[net.Error](err)
	return onTheWay || client.IsErrConnectionFailed(err) || errdefs.IsUnavailable(err) ||
		errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) || errors.Is(err, context.Canceled)
}

// insist repeats attempt until it succeeds or ctx ends.
func (d *Driver) insist(ctx context.Context, attempt func() error) error {
	var retry retry.Backoff
	for warned := false; ; warned = true {
		err := attempt()
		if err == nil {
			return nil
		}
		if ctx.Err() == nil && !warned {
			d.config.Log.Warn("a request to Docker failed; trying again", "error", err)
		}
		if !retry.Wait(ctx) {
			return ctx.Err()
		}
	}
}
