package network

import (
	"context"
	"errors"

	"github.com/hashicorp/go-hclog"

	"github.com/berth-scheduler/berth/fingerprint"
	structs "github.com/berth-scheduler/berth/nomad-structs"
)

// Manager sets up and tears down the networks of a node's allocations. It is
// safe for concurrent use on different attachments.
type Manager struct {
	config fingerprint.Config
	log    hclog.Logger
}

// New returns a Manager that keeps its files under config.StateDir. It does not touch the host.
func New(config fingerprint.Config, log hclog.Logger) *Manager {
	return &Manager{config: config.WithDefaults(), log: log}
}

// Plan resolves an allocation's networks without changing the host. In host
// mode it returns nil, which the other methods accept.
func (m *Manager) Plan(alloc *structs.Allocation) (*Attachment, error) {
	return nil, errors.ErrUnsupported
}

// Up makes the namespace and attaches its networks, recording their results in a.
// If it fails, it undoes its work; call Down all the same, in case that failed too.
func (m *Manager) Up(ctx context.Context, a *Attachment) ([]structs.AllocNetwork, error) {
	return nil, errors.ErrUnsupported
}

// Down removes whatever exists of a. Repeat it until it succeeds.
func (m *Manager) Down(ctx context.Context, a *Attachment) error { return errors.ErrUnsupported }

// Intact returns nil if the kernel still holds what Up made.
func (m *Manager) Intact(a *Attachment) error { return errors.ErrUnsupported }
