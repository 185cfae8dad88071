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
	// shared are further elements, which other tables have too. Their owner writes each of those, and then settles them.
	shared *elements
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

// withdraw takes away a feature's part and all its elements.
func (r *rulebook) withdraw(feature string) {
	for who := range r.elements.byOwner {
		if who.feature == feature {
			r.elements.replace(who, nil)
		}
	}
	r.use(feature, nil)
}

func (r *rulebook) stores() []*elements {
	if r.shared == nil {
		return []*elements{&r.elements}
	}
	return []*elements{&r.elements, r.shared}
}

// patch writes only the elements that have changed, and returns them. It reports false if the whole must be written.
func (r *rulebook) patch() (changed []element, ok bool) {
	if r.applied == nil || !reflect.DeepEqual(r.applied, r.parts) {
		return nil, false
	}
	var removed, added []element
	for _, store := range r.stores() {
		gone, come := store.changes()
		removed, added = append(removed, gone...), append(added, come...)
	}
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
	var all []element
	for _, store := range r.stores() {
		all = append(all, store.all()...)
	}
	if err := r.table.replace(parts, all); err != nil {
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
	wanted := 0
	for _, store := range r.stores() {
		wanted += len(store.holders)
	}
	isWanted := func(e element) bool { return r.elements.has(e) || r.shared != nil && r.shared.has(e) }
	return err == nil && len(found) == wanted && !slices.ContainsFunc(found, func(e element) bool { return !isWanted(e) })
}
