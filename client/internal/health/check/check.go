// Package check probes a service, and works out a check's status from the results.
package check

import (
	"context"
	"net/netip"
	"time"

	"github.com/berth-scheduler/berth/client/internal/driver"
	"github.com/berth-scheduler/berth/client/internal/network/reach"
	structs "github.com/berth-scheduler/berth/nomad-structs"
)

const (
	firstRetry = 100 * time.Millisecond
	// maxOutput bounds what is kept of an answer or a script's output, in bytes.
	maxOutput = 4 << 10
)

// Spec is a check with its references interpolated and its target found.
type Spec struct {
	structs.ServiceCheck

	Host string
	Port int
	// Network is the allocation's, from which all is dialled but Published, its ports on the host.
	Network   reach.Network
	Published []netip.AddrPort
	// Inside is set if Host is the allocation's own address in its namespace, of whatever kind.
	Inside bool
	// Loopback is where a Connect server behind Port may listen in the namespace. It is tried first.
	Loopback netip.AddrPort
	// Foreign is set if the job chose Host, which may then be anyone's.
	Foreign bool

	// Driver and RunID are where a script runs. Driver is nil while its task does not.
	Driver driver.Driver
	RunID  string
}

// Result is the outcome of one probe.
type Result struct {
	Status string // structs.ServicePassing, ServiceWarning or ServiceCritical
	Code   int    // of an HTTP answer
	Output string
	At     time.Time
	// Early is set for a probe ahead of the interval, whose failure does not count.
	Early bool
}

// Run probes at the check's interval until ctx ends. Until the first success it
// probes early too, so that a service is not kept waiting after it has come up.
func Run(ctx context.Context, spec *Spec, deliver func(Result)) {
	run(ctx, spec, spec.probe, deliver)
}

func run(ctx context.Context, spec *Spec, probe func(context.Context) Result, deliver func(Result)) {
	interval := time.NewTicker(spec.Interval)
	defer interval.Stop()
	earlyDelay, succeeded := firstRetry, false
	// An initial status stands for the first interval, unless the service is up sooner.
	for early := spec.InitialStatus != ""; ; {
		attempt, cancel := context.WithTimeout(ctx, spec.Timeout)
		result := probe(attempt)
		cancel()
		if ctx.Err() != nil {
			return
		}
		result.At, result.Early = time.Now(), early
		deliver(result)

		var sooner <-chan time.Time
		succeeded = succeeded || result.Status != structs.ServiceCritical
		if !succeeded && earlyDelay < spec.Interval {
			sooner = time.After(earlyDelay)
			earlyDelay = earlyDelay * 3 / 2
		}
		select {
		case <-ctx.Done():
			return
		case <-sooner:
			early = true
		case <-interval.C:
			early = false
		}
	}
}
