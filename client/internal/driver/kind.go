package driver

import (
	"context"
	"net/netip"

	"github.com/hashicorp/go-hclog"

	"github.com/berth-scheduler/berth/fingerprint"
	structs "github.com/berth-scheduler/berth/nomad-structs"
)

// Kind is a driver with a node's settings, before it is opened. Each driver's package makes its own.
type Kind struct {
	Name string
	// Off says how to turn the driver on, and is empty if it is on.
	Off string
	// Required is set if the configuration asks for the driver, so that its absence is a failure.
	Required bool
	// Open reads what the driver has saved. For a driver that is off and has no runs, it may return nil.
	Open func(Host) (Fingerprinted, error)
	// Diagnose says what a driver that is on would run tasks with, or why it cannot. It changes nothing.
	Diagnose func(context.Context) (string, error)
}

// Host is what a client gives each of its drivers.
type Host struct {
	// Dir is the driver's own, within the client's state directory. It may not exist yet.
	Dir      string
	AllocDir string
	NodeID   string
	Node     func() *structs.Node
	Log      hclog.Logger
	// RelayDNS, which may be nil, passes some callers' queries from an address of the host's to its resolvers, also
	// while the agent is away. The zero address ends that.
	RelayDNS func(listen netip.AddrPort, callers netip.Prefix) error
}

// Fingerprinted is a Driver as the client sees it.
type Fingerprinted interface {
	Driver
	// Fingerprint says whether the driver can run tasks now, and if not, how to fix that.
	Fingerprint(ctx context.Context) fingerprint.Layer
}

// Watcher is a Driver whose fingerprint can change while the agent runs.
type Watcher interface {
	// Watch reports the fingerprint, and does any background work, until ctx ends.
	Watch(ctx context.Context, report func(fingerprint.Layer))
}

// Healthy is the fingerprint of a driver that can run tasks. The attributes are added to the node's.
func Healthy(name string, attributes map[string]string) fingerprint.Layer {
	attributes["driver."+name] = "1"
	info := structs.DriverInfo{Detected: true, Healthy: true, HealthDescription: "Healthy"}
	info.Attributes = map[string]string{"driver." + name: "true"}
	return fingerprint.Layer{Attributes: attributes, Drivers: map[string]structs.DriverInfo{name: info}}
}

// Unhealthy is the fingerprint of a driver that cannot run tasks.
func Unhealthy(name, reason string) fingerprint.Layer {
	return fingerprint.Layer{Drivers: map[string]structs.DriverInfo{name: {HealthDescription: reason}}}
}
