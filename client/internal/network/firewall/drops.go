package firewall

// Drops counts the packets of an allocation that policy has dropped: In those of calls to it, and Out those of its own calls.
type Drops struct{ In, Out uint64 }

// tally is by allocation.
type tally map[string]Drops

func (t tally) add(other tally) {
	for allocID, drops := range other {
		t[allocID] = Drops{t[allocID].In + drops.In, t[allocID].Out + drops.Out}
	}
}

// drops returns what the table has counted, also before it was last written whole.
func (r *rulebook) drops() tally {
	sum := r.table.counts()
	sum.add(r.table.earlier)
	return sum
}

// Drops returns the counts of the allocations for which policy is enforced.
func (f *Firewall) Drops() map[string]Drops {
	f.mu.Lock()
	defer f.mu.Unlock()
	e, sum := f.enforcer, tally{}
	if f.shared == nil {
		return sum
	}
	sum.add(f.drops())
	sum.add(e.guard.drops())
	for allocID := range e.insides {
		sum.add(f.insideOf(allocID).drops())
	}
	return sum
}
