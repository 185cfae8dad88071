package state

import (
	"maps"
	"slices"

	"github.com/berth-scheduler/berth/internal/feature"
)

// A reader who resumes a stream gets what was written meanwhile from the tables, but no table has what was deleted.
// So each server remembers the latest deletions, whether or not anyone listens, and knows how far back that goes.

// keptDeletions bounds the deletions that a server remembers of each topic.
const keptDeletions = 2048

// deletion is a row that an entry has deleted.
type deletion struct {
	index uint64
	event Event
}

// deletionLog is the latest deletions of one topic, the oldest first.
type deletionLog struct {
	kept []deletion
	// forgotten is the index of the last that is not kept, or may have been.
	forgotten uint64
}

// deletingTopics returns the topics in which a deletion is an event.
func deletingTopics() (topics []EventTopic) {
	for _, rows := range allTables {
		if topic := rows.deletingTopic(); topic != "" {
			topics = append(topics, topic)
		}
	}
	return topics
}

func (t *Table[T]) deletingTopic() EventTopic {
	if t.events == nil || t.events.deleted == "" {
		return ""
	}
	return t.events.topic
}

// noteDeletion must be called for each row that is deleted.
func (t *Table[T]) noteDeletion(tx *tx, row *T) {
	topic := string(t.deletingTopic())
	if topic == "" {
		return
	}
	event := t.eventOf(tx.command, row, nil)
	event.Row = nil // the row would keep a purged job's versions, source and payload in memory
	tx.deletions = append(tx.deletions, deletion{tx.index, event})
	if tx.marks.Deleted != nil && tx.marks.Deleted[topic] != tx.index {
		tx.marks.Deleted = maps.Clone(tx.marks.Deleted) // earlier snapshots share the old map
		tx.marks.Deleted[topic] = tx.index
	}
}

// beginMarkingDeletions acts in the entry that raises the feature level. Until then, anything may have been deleted.
func (t *tx) beginMarkingDeletions() {
	if t.marks.Deleted != nil || !t.has(feature.DeletionMarks) {
		return
	}
	t.marks.Deleted = map[string]uint64{}
	for _, topic := range deletingTopics() {
		t.marks.Deleted[string(topic)] = t.index
	}
}

// deletionLogs has a log for each topic that has had a deletion.
type deletionLogs map[EventTopic]deletionLog

// deletionsBefore returns the logs of a server that has loaded a snapshot, and so has seen no deletion.
func deletionsBefore(marks *Marks) deletionLogs {
	logs := deletionLogs{}
	for _, topic := range deletingTopics() {
		last, marked := marks.Deleted[string(topic)]
		if !marked {
			last = marks.Latest
		}
		logs[topic] = deletionLog{forgotten: last}
	}
	return logs
}

func (j *journal) addDeletions(deletions []deletion) {
	if len(deletions) == 0 {
		return
	}
	j.mu.Lock()
	defer j.mu.Unlock()
	if j.deletions == nil {
		j.deletions = deletionLogs{}
	}
	for _, d := range deletions {
		log := j.deletions[d.event.Topic]
		if len(log.kept) == keptDeletions {
			log.forgotten = log.kept[0].index
			log.kept[0] = deletion{}
			log.kept = log.kept[1:]
		}
		log.kept = append(log.kept, d)
		j.deletions[d.event.Topic] = log
	}
}

// since returns the deletions at and after an index, and the topics that may have had more.
// restored is the index of the last restore, which can delete any row.
func (logs deletionLogs) since(from, restored uint64) (deletions []deletion, incomplete []EventTopic) {
	for _, topic := range deletingTopics() {
		log := logs[topic]
		if from <= max(log.forgotten, restored) {
			incomplete = append(incomplete, topic)
		}
		if first := slices.IndexFunc(log.kept, func(d deletion) bool { return d.index >= from }); first >= 0 {
			deletions = append(deletions, log.kept[first:]...)
		}
	}
	return deletions, incomplete
}

// MissesDeletions returns a topic of the subscription's filters that has had deletions since its
// start which this server can no longer tell, or "". Its reader would keep objects that are gone.
func (s *Subscription) MissesDeletions() EventTopic {
	for _, topic := range s.incomplete {
		if slices.ContainsFunc(s.filters, func(f EventFilter) bool { return f.Topic == topic || f.Topic == AnyEvent }) {
			return topic
		}
	}
	return ""
}
