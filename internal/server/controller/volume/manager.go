// Package volume is the leader's work on CSI volumes: it registers, creates and
// deletes them, and attaches them to the nodes of their allocations.
package volume

import (
	"context"
	"net"
	"sync"
	"time"

	"github.com/hashicorp/go-hclog"

	"github.com/berth-scheduler/berth/internal/base/keylock"
	"github.com/berth-scheduler/berth/internal/server/state"
	structs "github.com/berth-scheduler/berth/nomad-structs"
)

// Locator is a cloud that knows where its volumes are.
type Locator interface {
	// VolumeZones returns nothing for an ID that is not of the cloud's form.
	VolumeZones(ctx context.Context, externalID string) ([]string, error)
}

// Config is what a Manager needs from its server.
type Config struct {
	Store *state.Store
	// Write fails unless the server leads.
	Write    func(context.Context, state.Command) (*state.Result, error)
	Stamp    func() state.Stamp
	DialNode func(ctx context.Context, nodeID string) (net.Conn, error)
	Locator  Locator // nil without a cloud
	Log      hclog.Logger
	// Seal returns a volume as it is stored. Open undoes that, and returns any other volume as it is.
	Seal func(context.Context, *structs.CSIVolume) (*structs.CSIVolume, error)
	Open func(*structs.CSIVolume) (*structs.CSIVolume, error)
}

// Manager does one thing at a time to each volume. Its methods are for the
// leader, and their contexts must end with its term.
type Manager struct {
	config Config
	locks  keylock.Locks[state.VolumeKey]

	mu sync.Mutex
	// unanswered has the open calls whose nodes could not be asked again.
	unanswered map[state.VolumeKey]unansweredCall
}

type unansweredCall struct {
	index uint64
	since time.Time
}

// New returns a manager that has yet to Run.
func New(config Config) *Manager {
	return &Manager{config: config, unanswered: map[state.VolumeKey]unansweredCall{}}
}

func (m *Manager) snapshot() *state.Snapshot { return m.config.Store.Snapshot() }

func (m *Manager) write(ctx context.Context, command state.Command) (index uint64, err error) {
	result, err := m.config.Write(ctx, command)
	if err != nil {
		return 0, err
	}
	return result.Index, nil
}
