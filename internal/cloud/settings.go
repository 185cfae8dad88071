package cloud

import (
	"context"
	"fmt"
	"time"
)

// AWS is the name of the only provider so far.
const AWS = "aws"

// Settings is a server's cloud block.
type Settings struct {
	Provider string
	// Region and Endpoint replace what the environment says.
	Region, Endpoint string
	// QPS and Burst bound the rate of all calls together, repeated ones included.
	QPS   float64
	Burst int
	// Subnets, if there are any, are the only ones that become pools.
	Subnets []string
	// RefreshPeriod is how often the leader looks at the cloud when nothing has
	// changed, and how long it expects the cloud's lists to lag at most.
	RefreshPeriod time.Duration
	// BranchCooldown is how long a branch outlives its allocation.
	BranchCooldown time.Duration
}

// DefaultSettings are those of an empty block.
func DefaultSettings(provider string) *Settings {
	return &Settings{Provider: provider, QPS: 12, Burst: 18, RefreshPeriod: time.Minute, BranchCooldown: time.Minute}
}

// Opener makes a provider, without calling the cloud.
type Opener func(context.Context, Settings, *Metrics) (Provider, error)

var openers = map[string]Opener{}

// Register makes a provider known to Open. Only main calls it, so that no other
// package has to compile an SDK.
func Register(name string, open Opener) { openers[name] = open }

// Open makes the provider that settings name.
func Open(ctx context.Context, settings Settings, metrics *Metrics) (Provider, error) {
	open := openers[settings.Provider]
	if open == nil {
		return nil, fmt.Errorf("this program was built without the cloud %q: run the berth binary, or remove the server's cloud block",
			settings.Provider)
	}
	return open(ctx, settings, metrics)
}
