//go:build !linux

package network

import "github.com/berth-scheduler/berth/client/internal/network/balancer"

func (serviceKernel) Prepare(balancer.Member, balancer.Needs) error { return nil }
