package httpapi

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/berth-scheduler/berth/internal/auth/acl"
	"github.com/berth-scheduler/berth/internal/server/state"
	structs "github.com/berth-scheduler/berth/nomad-structs"
)

// topicRule says who may subscribe to a topic, and which of its events they then see.
type topicRule struct {
	access access
	shows  func(*request, *state.Event) bool // nil for all
	// payload is set for a declared object.
	payload func(view, *state.Event) any
}

func namespacedTopic(capability acl.Capability) topicRule {
	return topicRule{
		access: inNamespace(capability),
		shows:  func(r *request, e *state.Event) bool { return r.grants.InNamespace(e.Namespace, capability) },
	}
}

// topicRules also gets the topics of the declared objects.
var topicRules = map[state.EventTopic]topicRule{
	state.JobEvents:        namespacedTopic(acl.ReadJob),
	state.AllocEvents:      namespacedTopic(acl.ReadJob),
	state.EvalEvents:       namespacedTopic(acl.ReadJob),
	state.DeploymentEvents: namespacedTopic(acl.ReadJob),
	state.ServiceEvents:    namespacedTopic(acl.ReadJob),
	state.VolumeEvents:     namespacedTopic(acl.CSIReadVolume),
	state.NodeEvents:       {access: nodeRead},
	state.PolicyEvents:     {access: management},
	state.TokenEvents:      {access: management},
	state.AnyEvent:         {access: management},
}

// subscribedTopics asks for the right to each topic that the request names. The handler explains a malformed one.
var subscribedTopics = access{
	name:   "topics",
	admits: func(r *request) bool { return r.forbiddenTopic() == "" },
	needs: func(r *request) string {
		topic := r.forbiddenTopic()
		return fmt.Sprintf("%s for topic %q", topicRules[topic].access.needs(r), topic)
	},
}

// forbiddenTopic returns the first of the request's topics that the caller may not subscribe to, or "".
func (r *request) forbiddenTopic() state.EventTopic {
	filters, _ := r.eventFilters()
	for _, filter := range filters {
		if !topicRules[filter.Topic].access.admits(r) {
			return filter.Topic
		}
	}
	return ""
}

// eventFilters reads the parameters topic and namespace.
func (r *request) eventFilters() ([]state.EventFilter, error) {
	values := r.query["topic"]
	if len(values) == 0 {
		values = []string{state.AnyEvent}
	}
	var filters []state.EventFilter
	for _, value := range values {
		topic, key, _ := strings.Cut(value, ":")
		if _, known := topicRules[state.EventTopic(topic)]; !known {
			return nil, invalid("there is no topic %q: use TOPIC or TOPIC:KEY, with one of %s", topic, slices.Sorted(maps.Keys(topicRules)))
		}
		filters = append(filters, state.EventFilter{Topic: state.EventTopic(topic), Namespace: r.namespace(), Key: cmp.Or(key, state.AnyEvent)})
	}
	return filters, nil
}

// eventTest returns a test for the events that the request asks for and, by its rights at the time, may see.
func (r *request) eventTest(filters []state.EventFilter) func(*state.Event) bool {
	return func(e *state.Event) bool {
		if !slices.ContainsFunc(filters, func(f state.EventFilter) bool { return f.Matches(e) }) {
			return false
		}
		shows := topicRules[e.Topic].shows
		return shows == nil || shows(r, e)
	}
}

// payloadOf returns an event's row under the name of its topic, in the shape that its own route gives it.
func payloadOf(v view, allocs *allocView, event *state.Event) map[string]any {
	name := string(event.Topic)
	var shown any
	switch row := event.Row.(type) {
	case nil:
		shown = deletedRowOf(event)
		if event.Topic == state.VolumeEvents {
			name = "Volume"
		}
	case *state.JobRecord:
		job := showVersion(row, row.Versions[0])
		if event.Deleted {
			job.Status = structs.JobStatusDead
		}
		shown = job
	case *structs.Allocation:
		shown = allocs.withoutJob(row)
	case *structs.Evaluation:
		shown = showEval(row)
	case *structs.Deployment:
		shown = showDeployment(row)
	case *structs.ServiceRegistration:
		shown = new(showRegistration(row))
	case *structs.Node:
		shown = showNode(allocs.snapshot, row)
	case *structs.CSIVolume:
		name = "Volume"
		shown = v.h.volumeView(v.snapshot).stub(row) // which has none of its secrets
	case *structs.ACLPolicy, *structs.ACLToken:
		shown = row
	default:
		if payload := topicRules[event.Topic].payload; payload != nil {
			shown = payload(v, event)
		}
	}
	payload := map[string]any{name: shown}
	if event.Deleted {
		payload["Deleted"] = true
	}
	return payload
}

// deletedRow names a row of which the server remembers only the event.
type deletedRow struct {
	ID, Name, AccessorID, Namespace, JobID, ServiceName string `json:",omitempty"`
}

func deletedRowOf(event *state.Event) deletedRow {
	switch event.Topic {
	case state.JobEvents, state.NodeEvents, state.VolumeEvents:
		return deletedRow{ID: event.Key, Namespace: event.Namespace}
	case state.ServiceEvents:
		return deletedRow{ID: event.Key, Namespace: event.Namespace, JobID: event.FilterKeys[0], ServiceName: event.FilterKeys[1]}
	case state.TokenEvents:
		return deletedRow{AccessorID: event.Key}
	}
	return deletedRow{Name: event.Key, Namespace: event.Namespace}
}
