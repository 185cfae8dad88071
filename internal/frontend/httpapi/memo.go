package httpapi

import (
	"sync"

	"github.com/berth-scheduler/berth/internal/api"
	"github.com/berth-scheduler/berth/internal/frontend/policyreport"
	"github.com/berth-scheduler/berth/internal/server/state"
)

// shared is the work that requests do once for each other.
type shared struct {
	plugins memo[struct{}, map[string]*api.Plugin] // under state.NodesTopic
	// These are under state.UsageTopic.
	ranges    memo[struct{}, []api.Capacity]
	poolUsage memo[poolQuestion, state.PoolUsage]

	policies memo[struct{}, *policyreport.Index] // under the network policies' topic

	survey kept[survey]
	claims kept[state.ClaimList]
	events eventCache
}

// memo keeps values that follow from one topic of the state, until that changes. Callers must not modify them.
type memo[K comparable, V any] struct {
	mu     sync.Mutex
	index  uint64
	values map[K]func() V
}

// get calls compute unless it has the value for this index of the topic.
func (m *memo[K, V]) get(index uint64, key K, compute func() V) V {
	m.mu.Lock()
	if m.index != index {
		m.index = index
		m.values = map[K]func() V{}
	}
	value := m.values[key]
	if value == nil {
		value = sync.OnceValue(compute)
		m.values[key] = value
	}
	m.mu.Unlock()
	return value()
}
