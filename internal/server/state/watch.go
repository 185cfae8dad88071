package state

import "context"

// Topic is a part of the state that a blocking query can wait on.
type Topic struct {
	kind topicKind
	job  JobKey
	node string
}

type topicKind uint8

const (
	topicJobs topicKind = iota
	topicAllocs
	topicEvals
	topicNodes
	topicNamespaces
	topicNodePools
	topicACL
	topicKeys
	topicAddresses
	topicResting
	topicRoutes
	topicAttachments
	topicDeployments
	topicDrains
	topicServices
	topicVariables
	topicLaunches
	topicVolumes
	topicLog
	topicJob // the first that is not of whole tables
	topicNode
	topicAssignments
	topicService // Topic.job holds its namespace and name
)

// The topics of whole tables. Jobs includes their summaries and statuses.
var (
	JobsTopic        = Topic{kind: topicJobs}
	AllocsTopic      = Topic{kind: topicAllocs}
	EvalsTopic       = Topic{kind: topicEvals}
	NodesTopic       = Topic{kind: topicNodes}
	NamespacesTopic  = Topic{kind: topicNamespaces}
	NodePoolsTopic   = Topic{kind: topicNodePools}
	ACLTopic         = Topic{kind: topicACL}
	KeysTopic        = Topic{kind: topicKeys}
	DeploymentsTopic = Topic{kind: topicDeployments}
	ServicesTopic    = Topic{kind: topicServices}
	VariablesTopic   = Topic{kind: topicVariables}
	LaunchesTopic    = Topic{kind: topicLaunches}
)

var (
	// LogTopic changes with every command.
	LogTopic = Topic{kind: topicLog}
	// AddressesTopic covers pools and all that Claims and PoolUsage draw on.
	AddressesTopic = Topic{kind: topicAddresses}
	// RestingTopic changes when an address begins to rest.
	RestingTopic = Topic{kind: topicResting}
	// RoutesTopic covers the cluster network and the nodes' blocks.
	RoutesTopic = Topic{kind: topicRoutes}
	// AttachmentsTopic covers the allocations that have a volume, or an ENI from a cloud.
	AttachmentsTopic = Topic{kind: topicAttachments}
	// VolumesTopic covers volumes and their holders.
	VolumesTopic = Topic{kind: topicVolumes}
	// DrainsTopic changes when a node begins or ceases to drain, or to have a ceiling.
	DrainsTopic = Topic{kind: topicDrains}
)

// JobTopic covers a job with its summary, allocations and evaluations.
func JobTopic(key JobKey) Topic { return Topic{kind: topicJob, job: key} }

// NodeTopic covers a node with its allocations.
func NodeTopic(id string) Topic { return Topic{kind: topicNode, node: id} }

// AssignmentsTopic covers the changes to allocations that a node must act on.
func AssignmentsTopic(id string) Topic { return Topic{kind: topicAssignments, node: id} }

// IndexOf returns the index of the last change to a topic, and at least 1.
func (s *Snapshot) IndexOf(topic Topic) uint64 { return max(1, s.marks.Restored, s.indexOf(topic)) }

// tables returns the index of each topic of whole tables.
func (m *Marks) tables() [topicJob]uint64 {
	return [...]uint64{
		topicJobs: m.Jobs, topicAllocs: m.Allocs, topicEvals: m.Evals, topicNodes: m.Nodes,
		topicNamespaces: m.Namespaces, topicNodePools: m.NodePools, topicACL: m.ACL, topicKeys: m.Keys,
		topicAddresses: max(m.Pools, m.Claims, m.Jobs, m.Allocs, m.Evals, m.Nodes), topicResting: m.Resting, topicRoutes: m.Routes,
		topicAttachments: m.Attachments, topicVolumes: max(m.Volumes, m.Attachments), topicDeployments: m.Deployments, topicDrains: m.Drains,
		topicServices: m.Services, topicVariables: m.Variables, topicLaunches: m.Launches, topicLog: m.Latest,
	}
}

func (s *Snapshot) indexOf(topic Topic) uint64 {
	switch {
	case topic.kind < topicJob:
		return s.marks.tables()[topic.kind]
	case topic.kind == topicService:
		return s.ServiceIndex(topic.job.Namespace, topic.job.ID)
	case topic.kind == topicJob:
		if record := s.Job(topic.job); record != nil {
			return record.ChangeIndex
		}
		return max(s.marks.Jobs, s.marks.Allocs, s.marks.Evals)
	}
	node := s.Node(topic.node)
	switch {
	case node == nil:
		return s.marks.Nodes
	case topic.kind == topicNode:
		return max(node.ModifyIndex, s.book(topic.node).allocsIndex)
	}
	return s.book(topic.node).assignIndex
}

// signal is closed by the next change to its topic.
type signal struct {
	changed chan struct{}
	waiters int
}

// Wait returns the state once IndexOf(topic) exceeds after, or when ctx ends.
func (s *Store) Wait(ctx context.Context, topic Topic, after uint64) *Snapshot {
	for {
		snapshot := s.Snapshot()
		if snapshot.IndexOf(topic) > after || ctx.Err() != nil {
			return snapshot
		}
		s.awaitChange(ctx, topic, snapshot)
	}
}

func (s *Store) awaitChange(ctx context.Context, topic Topic, seen *Snapshot) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.Snapshot() != seen {
		return
	}
	next := s.signals[topic]
	if next == nil {
		next = &signal{changed: make(chan struct{})}
		s.signals[topic] = next
	}
	next.waiters++

	s.mu.Unlock()
	select {
	case <-next.changed:
	case <-ctx.Done():
	}
	s.mu.Lock()

	next.waiters--
	if next.waiters == 0 && s.signals[topic] == next {
		delete(s.signals, topic)
	}
}

// notify is called with s.mu held.
func (s *Store) notify(topic Topic) {
	if next := s.signals[topic]; next != nil {
		close(next.changed)
		delete(s.signals, topic)
	}
}
