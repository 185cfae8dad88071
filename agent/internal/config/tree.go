package config

import (
	"fmt"
	"strconv"
)

// origin is where a setting was written: a line of a file, or a flag.
type origin struct {
	source string
	line   int
}

func (o origin) String() string {
	if o.line == 0 {
		return o.source
	}
	return o.source + ":" + strconv.Itoa(o.line)
}

func (o origin) errorf(format string, args ...any) error {
	return fmt.Errorf("%s: %w", o, fmt.Errorf(format, args...))
}

type shape uint8

const (
	scalar shape = iota
	list
	object
)

// value is what HCL, JSON and flags have in common. A block's labels are
// nested objects, and a repeated block is a repeated field.
type value struct {
	at     origin
	shape  shape
	text   string
	items  []value
	fields []field
}

type field struct {
	name  string
	value value
}

// nest returns inner as the value found at path.
func nest(path []string, inner value) value {
	if len(path) == 0 {
		return inner
	}
	return value{at: inner.at, shape: object, fields: []field{{path[0], nest(path[1:], inner)}}}
}
