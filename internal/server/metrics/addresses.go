// Package metrics reports on a server's copy of the state when it is scraped.
package metrics

import (
	"net/netip"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/berth-scheduler/berth/internal/server/state"
	structs "github.com/berth-scheduler/berth/nomad-structs"
)

var (
	claimsWaiting = prometheus.NewDesc("berth_ipam_claims_waiting",
		"Address claims that are not ready, by reason.", []string{"reason"}, nil)
	poolAddresses = prometheus.NewDesc("berth_ipam_pool_addresses",
		"The addresses of a pool, by state.", []string{"pool", "network", "state"}, nil)
	addressConflicts = prometheus.NewDesc("berth_ipam_address_conflicts",
		"Addresses that more than one live allocation or node has on one link.", nil, nil)
)

// Addresses collects the metrics of pools and claims.
type Addresses struct {
	Store *state.Store
	// Servers returns the servers' own addresses.
	Servers func() []netip.Addr
}

// Describe implements prometheus.Collector.
func (Addresses) Describe(out chan<- *prometheus.Desc) {
	out <- claimsWaiting
	out <- poolAddresses
	out <- addressConflicts
}

// Collect implements prometheus.Collector.
func (a Addresses) Collect(out chan<- prometheus.Metric) {
	snapshot := a.Store.Snapshot()
	// An alert needs each series to exist before it first fires.
	waiting := map[structs.Reason]int{structs.ReasonPoolExhausted: 0, structs.ReasonPoolNotReady: 0, structs.ReasonAllocationFailed: 0}
	for claim := range snapshot.Claims() {
		if !claim.Ready.Status {
			waiting[claim.Ready.Reason]++
		}
	}
	for reason, n := range waiting {
		out <- gauge(claimsWaiting, n, string(reason))
	}
	out <- gauge(addressConflicts, len(snapshot.AddressConflicts()))
	for pool := range snapshot.IPPools("") {
		usage := snapshot.PoolUsage(pool, a.Servers()...)
		byState := map[string]int64{"used": usage.Used, "cooling": usage.Cooling, "stranded": usage.Stranded, "free": usage.Free}
		for state, n := range byState {
			out <- gauge(poolAddresses, n, pool.Name, pool.Network, state)
		}
	}
}
