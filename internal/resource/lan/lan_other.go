//go:build !linux

package lan

import (
	"context"
	"net/netip"

	"github.com/berth-scheduler/berth/internal/resource/cni"
)

// Find returns no link, since only Linux runs CNI networks.
func Find(cni.Parent) (Link, error) { return Link{}, nil }

// Probe finds no holder.
func (Link) Probe(context.Context, []netip.Addr) ([]Holder, error) { return nil, nil }
