package feature

import (
	"fmt"
	"iter"
	"reflect"
	"strconv"
	"sync"
)

// A Need is the level that a value asks for, and the field that asks for it.
type Need struct {
	Level int
	Field string // such as "Task.Cores"; empty at level First
}

// Needs returns the highest level among the fields that are set in a value.
func Needs(value any) Need {
	need := Need{Level: First}
	walk(reflect.ValueOf(value), func(field Field, _ reflect.Value) bool {
		if field.Usable > need.Level {
			need = Need{field.Usable, field.Name}
		}
		return true
	})
	return need
}

// Strip clears the fields above a level behind a pointer. The value must not be shared.
func Strip(value any, level int) {
	walk(reflect.ValueOf(value), func(field Field, content reflect.Value) bool {
		if field.Usable > level {
			content.SetZero()
		}
		return field.Usable <= level
	})
}

// A Field is a stored field of a struct.
type Field struct {
	reflect.StructField
	Name  string // with that of its struct
	Level int    // from its tag, or First
	// Usable is the level from which it may be set. A tag such as `usable:"2"` puts
	// that above Level, for a field that an earlier release stored but refused.
	Usable int
}

// Fields returns the stored fields of a struct type.
func Fields(t reflect.Type) iter.Seq[Field] {
	return func(yield func(Field) bool) {
		for declared := range t.Fields() {
			if !declared.IsExported() || declared.Tag.Get("msg") == "-" {
				continue
			}
			field := Field{StructField: declared, Name: t.Name() + "." + declared.Name}
			field.Level = field.taggedLevel("level")
			field.Usable = max(field.Level, field.taggedLevel("usable"))
			if !yield(field) {
				return
			}
		}
	}
}

func (f Field) taggedLevel(key string) int {
	tag, tagged := f.Tag.Lookup(key)
	if !tagged {
		return First
	}
	level, err := strconv.Atoi(tag)
	if err != nil || level <= First || level > Latest {
		panic(fmt.Sprintf("%s has the level %q, which is not from %d to %d", f.Name, tag, First+1, Latest))
	}
	return level
}

// StructIn returns the struct type behind pointers and collections, or nil.
func StructIn(t reflect.Type) reflect.Type {
	switch t.Kind() {
	case reflect.Struct:
		return t
	case reflect.Pointer, reflect.Slice, reflect.Array, reflect.Map:
		return StructIn(t.Elem())
	default:
		return nil
	}
}

// walk visits each field that is set and has, or leads to, a level. It enters those for which visit returns true.
func walk(value reflect.Value, visit func(Field, reflect.Value) bool) {
	switch value.Kind() {
	case reflect.Pointer:
		walk(value.Elem(), visit)
	case reflect.Slice, reflect.Array:
		for i := range value.Len() {
			walk(value.Index(i), visit)
		}
	case reflect.Map:
		for key, item := range value.Seq2() {
			walkItem(value, key, item, visit)
		}
	case reflect.Struct:
		for _, field := range leveledFields(value.Type()) {
			content := value.FieldByIndex(field.Index)
			if !content.IsZero() && visit(field, content) && StructIn(field.Type) != nil {
				walk(content, visit)
			}
		}
	}
}

// walkItem works on a copy, since a struct in a map cannot be changed in place.
// Only a copy that has changed is put back, so that reading a shared map writes nothing.
func walkItem(items, key, item reflect.Value, visit func(Field, reflect.Value) bool) {
	copied, changed := reflect.New(item.Type()).Elem(), false
	copied.Set(item)
	walk(copied, func(field Field, content reflect.Value) bool {
		enter := visit(field, content)
		changed = changed || content.IsZero()
		return enter
	})
	if changed {
		items.SetMapIndex(key, copied)
	}
}

// leveled caches leveledFields: a walk then costs nothing for the parts of a value that have no levels.
var leveled sync.Map

func leveledFields(t reflect.Type) []Field {
	if known, ok := leveled.Load(t); ok {
		return known.([]Field)
	}
	var fields []Field
	for field := range Fields(t) {
		if leadsToLevel(field, map[reflect.Type]bool{}) {
			fields = append(fields, field)
		}
	}
	leveled.Store(t, fields)
	return fields
}

func leadsToLevel(field Field, seen map[reflect.Type]bool) bool {
	if field.Usable > First {
		return true
	}
	inner := StructIn(field.Type)
	if inner == nil || seen[inner] {
		return false
	}
	seen[inner] = true
	for next := range Fields(inner) {
		if leadsToLevel(next, seen) {
			return true
		}
	}
	return false
}
