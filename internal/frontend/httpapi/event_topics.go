package httpapi

import (
	"cmp"
	"maps"
	"slices"
	"strings"

	"github.com/berth-scheduler/berth/internal/api"
	"github.com/berth-scheduler/berth/internal/auth/acl"
	"github.com/berth-scheduler/berth/internal/server/state"
	structs "github.com/berth-scheduler/berth/nomad-structs"
)

// anyEvent stands for every topic, or every key.
const anyEvent = "*"

// topicRule says who may subscribe to a topic, and which of its events they then see.
type topicRule struct {
	admits func(*request) bool
	shows  func(*request, *state.Event) bool // nil for all
}

func namespacedTopic(capability acl.Capability) topicRule {
	return topicRule{
		admits: func(r *request) bool { return r.hasInQueriedNamespace(capability) },
		shows: func(r *request, e *state.Event) bool {
			return (r.namespace() == e.Namespace || r.namespace() == api.AllNamespaces) && r.grants.InNamespace(e.Namespace, capability)
		},
	}
}

var topicRules = map[state.EventTopic]topicRule{
	state.JobEvents:        namespacedTopic(acl.ReadJob),
	state.AllocEvents:      namespacedTopic(acl.ReadJob),
	state.EvalEvents:       namespacedTopic(acl.ReadJob),
	state.DeploymentEvents: namespacedTopic(acl.ReadJob),
	state.ServiceEvents:    namespacedTopic(acl.ReadJob),
	state.VolumeEvents:     namespacedTopic(acl.CSIReadVolume),
	state.NodeEvents:       {admits: nodeRead.admits},
	state.NodePoolEvents: {
		admits: func(r *request) bool { return r.grants.InSomePool(acl.Read) },
		shows:  func(r *request, e *state.Event) bool { return r.grants.InPool(e.Key, acl.Read) },
	},
	state.PolicyEvents: {admits: management.admits},
	state.TokenEvents:  {admits: management.admits},
	anyEvent:           {admits: management.admits},
}

// subscribedTopics asks for the right to each topic that the request names. The handler explains a malformed one.
var subscribedTopics = access{name: "topics", admits: func(r *request) bool {
	filters, _ := parseTopics(r.query["topic"])
	return !slices.ContainsFunc(filters, func(f topicFilter) bool { return !topicRules[f.topic].admits(r) })
}}

// topicFilter is one value of the parameter topic.
type topicFilter struct {
	topic state.EventTopic
	key   string
}

func parseTopics(values []string) ([]topicFilter, error) {
	if len(values) == 0 {
		values = []string{anyEvent}
	}
	var filters []topicFilter
	for _, value := range values {
		topic, key, _ := strings.Cut(value, ":")
		if _, known := topicRules[state.EventTopic(topic)]; !known {
			return nil, invalid("there is no topic %q: use TOPIC or TOPIC:KEY, with one of %s", topic, slices.Sorted(maps.Keys(topicRules)))
		}
		filters = append(filters, topicFilter{state.EventTopic(topic), cmp.Or(key, anyEvent)})
	}
	return filters, nil
}

// eventTest returns a test for the events that the request asks for and, by its rights at the time, may see.
func (r *request) eventTest(filters []topicFilter) func(*state.Event) bool {
	return func(e *state.Event) bool {
		asked := slices.ContainsFunc(filters, func(f topicFilter) bool {
			return (f.topic == e.Topic || f.topic == anyEvent) && (f.key == anyEvent || f.key == e.Key || slices.Contains(e.FilterKeys, f.key))
		})
		shows := topicRules[e.Topic].shows
		return asked && (shows == nil || shows(r, e))
	}
}

// eventPayload has one thing, in the shape that its own route gives it.
type eventPayload struct {
	Job        *structs.Job                 `json:",omitempty"`
	Allocation *api.Allocation              `json:",omitempty"`
	Evaluation *api.Evaluation              `json:",omitempty"`
	Deployment *api.Deployment              `json:",omitempty"`
	Service    *structs.ServiceRegistration `json:",omitempty"`
	Node       *api.Node                    `json:",omitempty"`
	NodePool   *structs.NodePool            `json:",omitempty"`
	Volume     *api.Volume                  `json:",omitempty"`
	ACLPolicy  *structs.ACLPolicy           `json:",omitempty"`
	ACLToken   *structs.ACLToken            `json:",omitempty"`
	Deleted    bool                         `json:",omitempty"`
}

func payloadOf(view *allocView, event *state.Event) eventPayload {
	payload := eventPayload{Deleted: event.Deleted}
	switch row := event.Row.(type) {
	case *state.JobRecord:
		payload.Job = showVersion(row, row.Versions[0])
		if event.Deleted {
			payload.Job.Status = structs.JobStatusDead
		}
	case *structs.Allocation:
		payload.Allocation = view.whole(row)
		payload.Allocation.Job = nil
	case *structs.Evaluation:
		payload.Evaluation = showEval(row)
	case *structs.Deployment:
		payload.Deployment = showDeployment(row)
	case *structs.ServiceRegistration:
		payload.Service = new(showRegistration(row))
	case *structs.Node:
		payload.Node = showNode(view.snapshot, row)
	case *structs.NodePool:
		payload.NodePool = row
	case *structs.CSIVolume:
		payload.Volume = newVolumeView(view.snapshot).stub(row) // which has none of its secrets
	case *structs.ACLPolicy:
		payload.ACLPolicy = row
	case *structs.ACLToken:
		payload.ACLToken = row
	}
	return payload
}
