package firewall

import (
	"maps"
	"reflect"
	"slices"
)

// rulebook is what one table should hold, and what the kernel has of that.
type rulebook struct {
	table table
	// parts are by the names of their features.
	parts    map[string]part
	elements elements
	// applied has the parts of the kernel's table. It is nil if that must be written anew.
	applied map[string]part
}

func newRulebook(t table) rulebook {
	return rulebook{table: t, parts: map[string]part{}, elements: newElements()}
}

// use gives a feature its chains and sets, or takes them away with nil, once the sets are empty.
// A part that differs from the last has the whole table written again, so what changes often belongs in elements.
func (r *rulebook) use(feature string, p part) {
	if p == nil {
		delete(r.parts, feature)
	} else {
		r.parts[feature] = p
	}
}

// put replaces the elements that a feature keeps under one name. Where several names have one key, the earliest decides.
func (r *rulebook) put(feature, name string, held []element) {
	r.elements.replace(owner{feature: feature, Owner: Owner{AllocID: name}}, held)
}

// patch writes only the elements that have changed, and returns them. It reports false if the whole must be written.
func (r *rulebook) patch() (changed []element, ok bool) {
	if r.applied == nil || !reflect.DeepEqual(r.applied, r.parts) {
		return nil, false
	}
	removed, added := r.elements.changes()
	if r.table.update(removed, added) != nil {
		return nil, false // Others have changed the table, or else writing the whole tells why.
	}
	r.elements.settle()
	return slices.Concat(removed, added), true
}

// replace writes the whole table, or removes it if it has no parts.
func (r *rulebook) replace() error {
	r.applied = nil
	var parts []part
	for _, feature := range slices.Sorted(maps.Keys(r.parts)) {
		parts = append(parts, r.parts[feature])
	}
	if err := r.table.replace(parts, r.elements.all()); err != nil {
		return err
	}
	r.applied = maps.Clone(r.parts)
	r.elements.settle()
	return nil
}

// inspect reports whether others have changed any table of the namespace since the last call, and whether
// they have damaged this one. The next write then replaces it.
func (r *rulebook) inspect() (changed, damaged bool) {
	changed = r.table.changedByOthers()
	if changed && r.applied != nil && !r.intact() {
		r.applied = nil
		return true, true
	}
	return changed, false
}

func (r *rulebook) intact() bool {
	if !r.table.rulesIntact() {
		return false
	}
	found, err := r.table.elements()
	return err == nil && r.elements.equal(found)
}
