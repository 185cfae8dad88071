package state

import (
	"iter"
	"slices"
)

//msgp:ignore EventFilter

// AnyEvent stands for every topic, or every key.
const AnyEvent = "*"

// EventFilter names some events. Those that are in no namespace pass any Namespace.
type EventFilter struct {
	Topic     EventTopic // or AnyEvent
	Namespace string     // or AllNamespaces
	Key       string     // one of an event's keys, or AnyEvent
}

// Matches reports whether an event is one of the filter's.
func (f EventFilter) Matches(e *Event) bool {
	return (f.Topic == e.Topic || f.Topic == AnyEvent) &&
		(f.Namespace == e.Namespace || f.Namespace == AllNamespaces || e.Namespace == "") &&
		(f.Key == AnyEvent || f.Key == e.Key || slices.Contains(e.FilterKeys, f.Key))
}

// sleepers has the subscriptions that wait, by what they wait for, so that an event costs the others nothing.
type sleepers map[eventSource]map[string]Set[*Subscription]

type eventSource struct {
	topic     EventTopic
	namespace string
}

// places yields where a subscription is filed: a source and a key.
func (s *Subscription) places(yield func(eventSource, string) bool) {
	for _, f := range s.filters {
		if !yield(eventSource{f.Topic, f.Namespace}, f.Key) {
			return
		}
		if f.Namespace != AllNamespaces && !yield(eventSource{f.Topic, ""}, f.Key) {
			return
		}
	}
}

func (all *sleepers) add(s *Subscription) {
	if *all == nil {
		*all = sleepers{}
	}
	for source, key := range s.places {
		if (*all)[source] == nil {
			(*all)[source] = map[string]Set[*Subscription]{}
		}
		waiting := (*all)[source][key]
		waiting.Add(s)
		(*all)[source][key] = waiting
	}
}

func (all *sleepers) remove(s *Subscription) {
	for source, key := range s.places {
		byKey := (*all)[source]
		delete(byKey[key], s)
		if len(byKey[key]) == 0 {
			delete(byKey, key)
		}
		if len(byKey) == 0 {
			delete(*all, source)
		}
	}
}

// waitingFor yields those with a filter that matches an event. The caller must remove each.
func (all *sleepers) waitingFor(e *Event) iter.Seq[*Subscription] {
	return func(yield func(*Subscription) bool) {
		for _, source := range [...]eventSource{
			{e.Topic, e.Namespace}, {e.Topic, AllNamespaces}, {AnyEvent, e.Namespace}, {AnyEvent, AllNamespaces},
		} {
			byKey := (*all)[source]
			if byKey == nil {
				continue
			}
			for _, key := range append([]string{AnyEvent, e.Key}, e.FilterKeys...) {
				for s := range byKey[key] {
					if !yield(s) {
						return
					}
				}
			}
		}
	}
}

// all yields every subscription. The caller must remove each.
func (all *sleepers) all() iter.Seq[*Subscription] {
	return func(yield func(*Subscription) bool) {
		for _, byKey := range *all {
			for _, waiting := range byKey {
				for s := range waiting {
					if !yield(s) {
						return
					}
				}
			}
		}
	}
}
