package cloud

import "errors"

// Fault is the kind of a failed call, as far as it changes what to do next.
type Fault uint8

const (
	// Other is for a call that may or may not have had its effect, and may succeed later.
	Other Fault = iota
	Throttled
	// NotFound may also mean that the interface is too new to be seen.
	NotFound
	// Invalid is for a request that will never succeed as it is.
	Invalid
	// Forbidden is for one that the account or its policy does not allow.
	Forbidden
	// TokenReused means that an earlier request with that token had other arguments.
	TokenReused
	AddressTaken
	// PlaceTaken is for a device index or a VLAN.
	PlaceTaken
	InstanceFull
	// InUse is for an interface that is attached or associated.
	InUse
)

// Error is a failed call. Its text is the same each time the same thing goes wrong.
type Error struct {
	Fault   Fault
	Message string
}

func (e *Error) Error() string { return e.Message }

// FaultOf returns the kind of a provider's error.
func FaultOf(err error) Fault {
	if failure, ok := errors.AsType[*Error](err); ok {
		return failure.Fault
	}
	return Other
}
