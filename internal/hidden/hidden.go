// Package hidden lets a type of a top-level package offer something to Berth's
// other packages without exporting it, which would fix it for all later releases.
package hidden

// Parts is embedded under an unexported alias. It adds no exported name to its holder.
type Parts[T any] struct{ value T }

// Hide wraps value.
func Hide[T any](value T) Parts[T] { return Parts[T]{value} }

func (p Parts[T]) reveal() T { return p.value }

// In returns what holder hides.
func In[T any](holder interface{ reveal() T }) T { return holder.reveal() }
