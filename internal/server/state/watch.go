package state

import (
	"context"
	"maps"
)

// Topic is a part of the state that a blocking query can wait on: whole tables, or the rows about one thing.
type Topic struct {
	tables *changeIndex
	// The rest is for the rows about one thing.
	subject       subject
	namespace, id string
}

type subject uint8

const (
	aJob subject = iota + 1
	aNode
	aNodesAssignments
	aService
)

// changeIndex finds in the Marks the index of the last change to some tables.
type changeIndex struct {
	get func(*Marks) uint64
	set func(*Marks, uint64) // nil if it follows from others
}

// changeIndexes has those of all topics of whole tables.
var changeIndexes []*changeIndex

func tablesTopic(get func(*Marks) uint64, set func(*Marks, uint64)) Topic {
	index := &changeIndex{get, set}
	changeIndexes = append(changeIndexes, index)
	return Topic{tables: index}
}

// fieldTopic is a topic whose index has a field of its own.
func fieldTopic(field func(*Marks) *uint64) Topic {
	return tablesTopic(func(m *Marks) uint64 { return *field(m) }, func(m *Marks, index uint64) { *field(m) = index })
}

// namedTopic is a topic whose index is kept in Marks.Tables.
func namedTopic(name string) Topic {
	return tablesTopic(func(m *Marks) uint64 { return m.Tables[name] }, func(m *Marks, index uint64) {
		tables := map[string]uint64{} // earlier snapshots share the old map
		maps.Copy(tables, m.Tables)
		tables[name] = index
		m.Tables = tables
	})
}

// The topics of whole tables. Jobs includes their summaries and statuses.
var (
	JobsTopic        = fieldTopic(func(m *Marks) *uint64 { return &m.Jobs })
	AllocsTopic      = fieldTopic(func(m *Marks) *uint64 { return &m.Allocs })
	EvalsTopic       = fieldTopic(func(m *Marks) *uint64 { return &m.Evals })
	NodesTopic       = fieldTopic(func(m *Marks) *uint64 { return &m.Nodes })
	NamespacesTopic  = fieldTopic(func(m *Marks) *uint64 { return &m.Namespaces })
	NodePoolsTopic   = fieldTopic(func(m *Marks) *uint64 { return &m.NodePools })
	ACLTopic         = fieldTopic(func(m *Marks) *uint64 { return &m.ACL })
	KeysTopic        = fieldTopic(func(m *Marks) *uint64 { return &m.Keys })
	DeploymentsTopic = fieldTopic(func(m *Marks) *uint64 { return &m.Deployments })
	ServicesTopic    = fieldTopic(func(m *Marks) *uint64 { return &m.Services })
	VariablesTopic   = fieldTopic(func(m *Marks) *uint64 { return &m.Variables })
	LaunchesTopic    = fieldTopic(func(m *Marks) *uint64 { return &m.Launches })

	ipPoolsTopic    = fieldTopic(func(m *Marks) *uint64 { return &m.Pools })
	claimsTopic     = fieldTopic(func(m *Marks) *uint64 { return &m.Claims })
	volumeRowsTopic = fieldTopic(func(m *Marks) *uint64 { return &m.Volumes })
)

var (
	// LogTopic changes with every command.
	LogTopic = tablesTopic(func(m *Marks) uint64 { return m.Latest }, nil)
	// AddressesTopic covers pools and all that Claims and PoolUsage draw on.
	AddressesTopic = tablesTopic(func(m *Marks) uint64 { return max(m.Pools, m.Claims, m.Jobs, m.Allocs, m.Evals, m.Nodes) }, nil)
	// UsageTopic covers what PoolUsage draws on.
	UsageTopic = tablesTopic(func(m *Marks) uint64 { return max(m.Pools, m.Claims, m.Nodes) }, nil)
	// CoolingTopic changes when an address begins to cool.
	CoolingTopic = tablesTopic(func(m *Marks) uint64 { return m.Resting }, nil)
	// RoutesTopic covers the cluster network and the nodes' blocks.
	RoutesTopic = tablesTopic(func(m *Marks) uint64 { return m.Routes }, nil)
	// AttachmentsTopic covers the allocations that have a volume, or an ENI from a cloud.
	AttachmentsTopic = tablesTopic(func(m *Marks) uint64 { return m.Attachments }, nil)
	// VolumesTopic covers volumes and their holders.
	VolumesTopic = tablesTopic(func(m *Marks) uint64 { return max(m.Volumes, m.Attachments) }, nil)
	// DrainsTopic changes when a node begins or ceases to drain, or to have a ceiling.
	DrainsTopic = tablesTopic(func(m *Marks) uint64 { return m.Drains }, nil)
)

// JobTopic covers a job with its summary, allocations and evaluations.
func JobTopic(key JobKey) Topic { return Topic{subject: aJob, namespace: key.Namespace, id: key.ID} }

// NodeTopic covers a node with its allocations.
func NodeTopic(id string) Topic { return Topic{subject: aNode, id: id} }

// AssignmentsTopic covers the changes to allocations that a node must act on.
func AssignmentsTopic(id string) Topic { return Topic{subject: aNodesAssignments, id: id} }

// IndexOf returns the index of the last change to a topic, and at least 1.
func (s *Snapshot) IndexOf(topic Topic) uint64 { return max(1, s.marks.Restored, s.indexOf(topic)) }

func (s *Snapshot) indexOf(topic Topic) uint64 {
	switch {
	case topic.tables != nil:
		return topic.tables.get(&s.marks)
	case topic.subject == aService:
		return s.ServiceIndex(topic.namespace, topic.id)
	case topic.subject == aJob:
		if record := s.Job(JobKey{topic.namespace, topic.id}); record != nil {
			return record.ChangeIndex
		}
		return max(s.marks.Jobs, s.marks.Allocs, s.marks.Evals)
	}
	node := s.Node(topic.id)
	switch {
	case node == nil:
		return s.marks.Nodes
	case topic.subject == aNode:
		return max(node.ModifyIndex, s.accountRow(topic.id).allocsIndex)
	}
	return s.accountRow(topic.id).assignIndex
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
