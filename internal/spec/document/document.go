// Package document reads HCL and JSON into one tree of values, each with its line.
// Package rule stores such a tree in Go values. No syntax error quotes a value, which may be a secret.
package document

import "slices"

// Syntax is the language of a file. Whichever is asked for, a file that starts like JSON is read as JSON.
type Syntax uint8

// The syntaxes. Each kind of file has the version of HCL in which Nomad reads it.
const (
	// HCL1 has no expressions: ${...} is plain text.
	HCL1 Syntax = iota
	// HCL2 has them, but only a job file may use variables, functions, loops and arithmetic.
	HCL2
	JSON
)

// Shape is the kind of a Value.
type Shape uint8

// The shapes.
const (
	Scalar Shape = iota
	List
	Object
	Null
)

// Value is what HCL, JSON and flags have in common. A block's labels are
// nested objects, and a repeated block is a repeated field.
type Value struct {
	At    Position
	Shape Shape
	// Text is a scalar's. A number keeps its spelling, except in HCL2.
	Text string
	// Quoted is set for a scalar that is a string in quotes.
	Quoted bool
	Items  []Value
	Fields []Field
}

// Field is a key of an object, with its value.
type Field struct {
	Name string
	Value
}

// Parse reads text as textfile returns it. The name is for messages, and may be empty.
// The result is an object, unless the text is JSON. The error is a Problem.
func Parse(name string, text []byte, syntax Syntax) (Value, error) {
	switch {
	case syntax == JSON || StartsLikeJSON(text):
		return parseJSON(name, text)
	case syntax == HCL2:
		return parseHCL2(name, text)
	}
	return parseHCL1(name, text)
}

// Nest returns inner as the value found at path.
func Nest(path []string, inner Value) Value {
	if len(path) == 0 {
		return inner
	}
	return Value{At: inner.At, Shape: Object, Fields: []Field{{path[0], Nest(path[1:], inner)}}}
}

// Members returns the fields of a block, which may be written as a list of objects. It reports false for any other value.
func (v Value) Members() (members []Field, isBlock bool) {
	if v.Shape != List {
		return v.Fields, v.Shape == Object
	}
	for _, item := range v.Items {
		if item.Shape != Object {
			return nil, false
		}
		members = append(members, item.Fields...)
	}
	return members, true
}

// Elements returns the items of a list without its nulls. A lone value is a list of one.
func (v Value) Elements() []Value {
	if v.Shape != List {
		return []Value{v}
	}
	return slices.DeleteFunc(slices.Clone(v.Items), func(item Value) bool { return item.Shape == Null })
}
