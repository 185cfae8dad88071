package metrics

import (
	"github.com/prometheus/client_golang/prometheus"

	"github.com/berth-scheduler/berth/internal/server/consensus"
)

var (
	raftLeader    = prometheus.NewDesc("berth_raft_leader", "1 if this server leads.", nil, nil)
	raftHasLeader = prometheus.NewDesc("berth_raft_has_leader", "1 if this server knows of a leader.", nil, nil)
	raftTerm      = prometheus.NewDesc("berth_raft_term", "The current term, which rises with each election.", nil, nil)
	raftVoters    = prometheus.NewDesc("berth_raft_voters", "The servers that have a vote.", nil, nil)
	raftIndex     = prometheus.NewDesc("berth_raft_index", "This server's latest log entry at each stage.", []string{"stage"}, nil)
	raftContact   = prometheus.NewDesc("berth_raft_last_contact_seconds",
		"Time since this server heard from a leader; 0 on the leader.", nil, nil)
)

// Raft collects one server's view of consensus.
type Raft struct{ Replica *consensus.Replica }

// Describe implements prometheus.Collector.
func (Raft) Describe(out chan<- *prometheus.Desc) {
	describe(out, raftLeader, raftHasLeader, raftTerm, raftVoters, raftIndex, raftContact)
}

// Collect implements prometheus.Collector.
func (r Raft) Collect(out chan<- prometheus.Metric) {
	voters := 0
	for _, server := range r.Replica.Members() {
		voters += oneIf(server.Voter)
	}
	indexes := r.Replica.Indexes()
	out <- gauge(raftLeader, oneIf(r.Replica.IsLeader()))
	out <- gauge(raftHasLeader, oneIf(r.Replica.Leader().ID != ""))
	out <- gauge(raftTerm, r.Replica.Term())
	out <- gauge(raftVoters, voters)
	out <- gauge(raftIndex, indexes.Stored, "stored")
	out <- gauge(raftIndex, indexes.Committed, "committed")
	out <- gauge(raftIndex, indexes.Applied, "applied")
	out <- gauge(raftContact, r.Replica.LastContact().Seconds())
}

func oneIf(condition bool) int {
	if condition {
		return 1
	}
	return 0
}
