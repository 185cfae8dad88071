// Package errkind classifies the errors that cross an API, so that HTTP and
// RPC can tell a caller's mistake from a passing condition or a fault.
package errkind

import (
	"errors"
	"fmt"
)

// Kind says what a caller can do about an error. The values travel over RPC.
type Kind uint8

const (
	Internal    Kind = 0 // a fault of Berth's, or an error without a kind
	Invalid     Kind = 1 // the request is wrong
	NotFound    Kind = 2
	Conflict    Kind = 3 // the request disagrees with the current state
	Forbidden   Kind = 4
	Unavailable Kind = 5 // the same request may succeed later
	Overloaded  Kind = 6 // the same, and it has had no effect
)

// Error is an error with a kind.
type Error struct {
	Kind Kind
	err  error
}

// New formats an error as fmt.Errorf does.
func New(kind Kind, format string, args ...any) error {
	return &Error{Kind: kind, err: fmt.Errorf(format, args...)}
}

func (e *Error) Error() string { return e.err.Error() }
func (e *Error) Unwrap() error { return e.err }

// KindOf returns the kind of err.
func KindOf(err error) Kind {
	if refused, ok := errors.AsType[*Error](err); ok {
		return refused.Kind
	}
	return Internal
}
