package state

// Subscribe returns the events at and after an index or, for 0, those to come.
// If the first were not kept, it begins with the wanted rows that have changed
// since, as they are now. Other events are the caller's to filter.
func (s *Store) Subscribe(from uint64, wanted func(*Event) bool) *Subscription {
	return s.journal.subscribe(s.Snapshot, from, wanted)
}
