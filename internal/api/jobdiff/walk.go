package jobdiff

import (
	"cmp"
	"encoding/json"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strconv"
	"strings"
	"sync"

	"github.com/berth-scheduler/berth/internal/spec/driver/drivers"
)

// skipped are the fields that Diff pairs by itself. Fields that no job file
// can set are skipped too, except Stop, which a submission changes.
var skipped = []string{"Job.ID", "Job.TaskGroups", "TaskGroup.Name", "TaskGroup.Tasks", "Task.Name"}

// objectNames are Nomad's names for blocks, where they are not the field's in the singular.
var objectNames = map[string]string{
	"Affinities": "Affinity", "Identities": "Identity", "ScalingPolicies": "Scaling",
	"ReservedPorts": "Static Port", "DynamicPorts": "Dynamic Port",
}

// diffBlock compares two structs or pointers to them; a nil or invalid one is absent.
// If they differ, unchanged values are listed as context.
func diffBlock(name string, before, after reflect.Value) *ObjectDiff {
	before = reflect.Indirect(before)
	after = reflect.Indirect(after)
	diff := &ObjectDiff{Name: name, Type: None}
	present := before
	switch {
	case !before.IsValid() && !after.IsValid():
		return diff
	case !before.IsValid():
		diff.Type = Added
		present = after
	case !after.IsValid():
		diff.Type = Deleted
	case reflect.DeepEqual(before.Interface(), after.Interface()):
		return diff
	}
	for _, field := range comparedFields(present.Type()) {
		if was, is := member(before, field), member(after, field); isSet(was) || isSet(is) {
			diff.addField(field, was, is)
		}
	}
	slices.SortStableFunc(diff.Fields, func(a, b *FieldDiff) int { return cmp.Compare(a.Name, b.Name) })
	return diff
}

// knownFields maps a struct's type to its comparedFields.
var knownFields sync.Map

func comparedFields(block reflect.Type) []reflect.StructField {
	if known, ok := knownFields.Load(block); ok {
		return known.([]reflect.StructField)
	}
	var fields []reflect.StructField
	for field := range block.Fields() {
		written := field.Tag.Get("hcl") != "" || field.Name == "Stop"
		if written && !slices.Contains(skipped, block.Name()+"."+field.Name) {
			fields = append(fields, field)
		}
	}
	knownFields.Store(block, fields)
	return fields
}

// isSet reports whether a field has anything to show. A zero and a false have.
func isSet(v reflect.Value) bool {
	switch v.Kind() {
	case reflect.Pointer, reflect.Interface:
		return !v.IsNil()
	case reflect.String, reflect.Slice, reflect.Map:
		return v.Len() > 0
	}
	return v.IsValid()
}

func member(block reflect.Value, field reflect.StructField) reflect.Value {
	if !block.IsValid() {
		return block
	}
	return block.FieldByIndex(field.Index)
}

func (d *ObjectDiff) addField(field reflect.StructField, before, after reflect.Value) {
	inner := field.Type
	for slices.Contains([]reflect.Kind{reflect.Pointer, reflect.Slice, reflect.Map}, inner.Kind()) {
		inner = inner.Elem()
	}
	switch {
	case inner.Kind() == reflect.Struct && field.Type.Kind() == reflect.Pointer:
		d.addObject(diffBlock(field.Name, before, after))
	case inner.Kind() == reflect.Struct:
		d.addBlocks(cmp.Or(objectNames[field.Name], strings.TrimSuffix(field.Name, "s")), items(before), items(after))
	case inner.Kind() == reflect.Interface:
		object := &ObjectDiff{Name: field.Name, Type: None}
		object.addValues(flatten("", before), flatten("", after))
		object.hidePasswords()
		d.addObject(object.typed(before, after))
	case field.Type.Kind() == reflect.Slice:
		d.addObject(diffList(field.Name, before, after))
	case field.Type.Kind() == reflect.Map:
		d.addValues(flatten(field.Name, before), flatten(field.Name, after))
	default:
		d.addValue(field.Name, plain(before), plain(after))
	}
}

func (d *ObjectDiff) addObject(object *ObjectDiff) {
	if object.Type != None {
		d.Objects = append(d.Objects, object)
		d.Type = including(d.Type, object.Type)
	}
}

func (d *ObjectDiff) addValues(before, after map[string]string) {
	all := maps.Clone(before)
	maps.Copy(all, after)
	for _, name := range slices.Sorted(maps.Keys(all)) {
		var was, is value
		was.text, was.isSet = before[name]
		is.text, is.isSet = after[name]
		d.addValue(name, was, is)
	}
}

// value is one side of a FieldDiff.
type value struct {
	text  string
	isSet bool
}

// plain reads a field that has one value, or points to one.
func plain(v reflect.Value) value {
	if !isSet(v) {
		return value{}
	}
	return value{text(reflect.Indirect(v)), true}
}

func (d *ObjectDiff) addValue(name string, was, is value) {
	field := &FieldDiff{Name: name, Old: was.text, New: is.text, Type: None}
	switch {
	case !was.isSet:
		field.Type = Added
	case !is.isSet:
		field.Type = Deleted
	case was != is:
		field.Type = Edited
	}
	d.Fields = append(d.Fields, field)
	d.Type = including(d.Type, field.Type)
}

// hidePasswords leaves of a registry's password in a driver's config only whether it has changed.
func (d *ObjectDiff) hidePasswords() {
	for _, field := range d.Fields {
		for _, value := range []*string{&field.Old, &field.New} {
			if strings.HasPrefix(field.Name, "auth[") && strings.HasSuffix(field.Name, "[password]") && drivers.IsSecret(*value) {
				*value = drivers.Redacted
			}
		}
	}
}

// typed tells a collection that came or went from one that changed.
func (d *ObjectDiff) typed(before, after reflect.Value) *ObjectDiff {
	switch {
	case d.Type == None:
	case len(items(before)) == 0:
		d.Type = Added
	case len(items(after)) == 0:
		d.Type = Deleted
	}
	return d
}

// addBlocks pairs repeated blocks: equal ones cancel out, and the rest pair up in order within each label.
func (d *ObjectDiff) addBlocks(name string, before, after []reflect.Value) {
	if name != "Network" { // their order counts: the first has the default route
		before, after = withoutCommon(before, after)
	}
	waiting := map[string][]reflect.Value{}
	for _, block := range before {
		waiting[label(block)] = append(waiting[label(block)], block)
	}
	for _, block := range after {
		var partner reflect.Value
		if queue := waiting[label(block)]; len(queue) > 0 {
			partner = queue[0]
			waiting[label(block)] = queue[1:]
		}
		d.addObject(diffBlock(name, partner, block))
	}
	for _, key := range slices.Sorted(maps.Keys(waiting)) {
		for _, block := range waiting[key] {
			d.addObject(diffBlock(name, block, reflect.Value{}))
		}
	}
}

// label tells which blocks of a list are versions of each other.
func label(block reflect.Value) string {
	block = reflect.Indirect(block)
	for _, name := range []string{"Label", "Name", "LTarget", "Attribute", "DestPath", "Value"} {
		if field := block.FieldByName(name); field.Kind() == reflect.String {
			return field.String()
		}
	}
	return ""
}

func withoutCommon(before, after []reflect.Value) (gone, come []reflect.Value) {
	if len(before) == 0 || len(after) == 0 {
		return before, after
	}
	only := func(these, others []reflect.Value) (rest []reflect.Value) {
		counts := map[string]int{}
		for _, item := range others {
			counts[fingerprint(item)]++
		}
		for _, item := range these {
			if key := fingerprint(item); counts[key] > 0 {
				counts[key]--
			} else {
				rest = append(rest, item)
			}
		}
		return rest
	}
	return only(before, after), only(after, before)
}

func fingerprint(v reflect.Value) string {
	text, err := json.Marshal(v.Interface())
	if err != nil {
		return fmt.Sprintf("%#v", v)
	}
	return string(text)
}

// diffList shows the values that came and went or, if they only moved, their places.
func diffList(name string, before, after reflect.Value) *ObjectDiff {
	diff := &ObjectDiff{Name: name, Type: None}
	gone, come := withoutCommon(items(before), items(after))
	if len(gone)+len(come) == 0 {
		diff.addValues(flatten(name, before), flatten(name, after))
		return diff
	}
	diff.Type = Edited
	for _, item := range come {
		diff.Fields = append(diff.Fields, &FieldDiff{Type: Added, Name: name, New: text(item)})
	}
	for _, item := range gone {
		diff.Fields = append(diff.Fields, &FieldDiff{Type: Deleted, Name: name, Old: text(item)})
	}
	return diff.typed(before, after)
}

// items lists the elements of a slice, or of a map by key.
func items(v reflect.Value) (list []reflect.Value) {
	switch v.Kind() {
	case reflect.Slice:
		for i := range v.Len() {
			list = append(list, v.Index(i))
		}
	case reflect.Map:
		keys := v.MapKeys()
		slices.SortFunc(keys, func(a, b reflect.Value) int { return cmp.Compare(a.String(), b.String()) })
		for _, key := range keys {
			list = append(list, v.MapIndex(key))
		}
	}
	return list
}

// flatten names each plain value below v, as in Meta[team] or args[0]. An empty string field is unset.
func flatten(name string, v reflect.Value) map[string]string {
	values := map[string]string{}
	if v.Kind() != reflect.String || v.Len() > 0 {
		flattenInto(values, name, v)
	}
	return values
}

func flattenInto(values map[string]string, name string, v reflect.Value) {
	switch v.Kind() {
	case reflect.Invalid:
	case reflect.Pointer, reflect.Interface:
		flattenInto(values, name, v.Elem())
	case reflect.Slice, reflect.Map:
		for key, item := range v.Seq2() {
			if name == "" {
				flattenInto(values, text(key), item)
			} else {
				flattenInto(values, name+"["+text(key)+"]", item)
			}
		}
	default:
		values[name] = text(v)
	}
}

// text spells a value as Nomad does: durations in nanoseconds, and no exponents.
func text(v reflect.Value) string {
	switch {
	case v.CanInt():
		return strconv.FormatInt(v.Int(), 10)
	case v.CanFloat():
		return strconv.FormatFloat(v.Float(), 'f', -1, 64)
	}
	return fmt.Sprint(v.Interface())
}
