// Package nodefault marks the errors for which the node is to blame, and not the job.
//
// An allocation whose set-up fails with one is replaced at once, at no cost in reschedule
// attempts and without failing its deployment. Whoever marks an error should also tell the
// scheduler what to avoid, or the replacement may meet the same fault.
package nodefault

import "errors"

type fault struct{ error }

func (f fault) Unwrap() error { return f.error }

// Mark returns err, which must not be nil, as a fault of the node's.
func Mark(err error) error { return fault{err} }

// Is reports whether err is, or wraps, a marked error.
func Is(err error) bool { return errors.As(err, &fault{}) }
