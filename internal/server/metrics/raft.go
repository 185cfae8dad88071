package metrics

import (
	"time"

	"github.com/hashicorp/raft"
	"github.com/prometheus/client_golang/prometheus"
)

var (
	raftLeader    = prometheus.NewDesc("berth_raft_leader", "1 if this server leads.", nil, nil)
	raftHasLeader = prometheus.NewDesc("berth_raft_has_leader", "1 if this server knows of a leader.", nil, nil)
	raftTerm      = prometheus.NewDesc("berth_raft_term", "The current term, which rises with each election.", nil, nil)
	raftVoters    = prometheus.NewDesc("berth_raft_voters", "The servers that have a vote.", nil, nil)
	raftIndex     = prometheus.NewDesc("berth_raft_index", "This server's latest log entry at each stage.", []string{"stage"}, nil)
	raftContact   = prometheus.NewDesc("berth_raft_last_contact_seconds", "Time since this server heard from a leader; 0 on the leader.", nil, nil)
)

// Raft collects one server's view of consensus.
type Raft struct {
	Raft        *raft.Raft
	LastContact func() time.Duration
}

// Describe implements prometheus.Collector.
func (Raft) Describe(out chan<- *prometheus.Desc) {
	describe(out, raftLeader, raftHasLeader, raftTerm, raftVoters, raftIndex, raftContact)
}

// Collect implements prometheus.Collector.
func (r Raft) Collect(out chan<- prometheus.Metric) {
	voters := 0
	for _, server := range r.Raft.GetConfiguration().Configuration().Servers {
		voters += oneIf(server.Suffrage == raft.Voter)
	}
	leader, _ := r.Raft.LeaderWithID()
	out <- gauge(raftLeader, oneIf(r.Raft.State() == raft.Leader))
	out <- gauge(raftHasLeader, oneIf(leader != ""))
	out <- gauge(raftTerm, r.Raft.CurrentTerm())
	out <- gauge(raftVoters, voters)
	out <- gauge(raftIndex, r.Raft.LastIndex(), "stored")
	out <- gauge(raftIndex, r.Raft.CommitIndex(), "committed")
	out <- gauge(raftIndex, r.Raft.AppliedIndex(), "applied")
	out <- gauge(raftContact, r.LastContact().Seconds())
}

func oneIf(condition bool) int {
	if condition {
		return 1
	}
	return 0
}
