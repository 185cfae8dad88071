package csi

import (
	"errors"
	"fmt"
	"strconv"
	"strings"
)

// Code is a gRPC status code.
type Code uint32

// The numbers are gRPC's.
const (
	OK Code = iota
	Canceled
	Unknown
	InvalidArgument
	DeadlineExceeded
	NotFound
	AlreadyExists
	PermissionDenied
	ResourceExhausted
	FailedPrecondition
	Aborted
	OutOfRange
	Unimplemented
	Internal
	Unavailable
	DataLoss
	Unauthenticated
)

var codeNames = strings.Fields(`OK CANCELLED UNKNOWN INVALID_ARGUMENT DEADLINE_EXCEEDED NOT_FOUND ALREADY_EXISTS PERMISSION_DENIED
	RESOURCE_EXHAUSTED FAILED_PRECONDITION ABORTED OUT_OF_RANGE UNIMPLEMENTED INTERNAL UNAVAILABLE DATA_LOSS UNAUTHENTICATED`)

func (c Code) String() string {
	if int(c) < len(codeNames) {
		return codeNames[c]
	}
	return "code " + strconv.Itoa(int(c))
}

// Final reports whether the specification forbids repeating the same request.
func (c Code) Final() bool {
	switch c {
	case InvalidArgument, AlreadyExists, PermissionDenied, OutOfRange, Unimplemented, Unauthenticated:
		return true
	}
	return false
}

// Pending reports whether the plugin may still be at work on the volume.
func (c Code) Pending() bool { return c == Canceled || c == DeadlineExceeded || c == Aborted }

// Error is a failed call to a plugin. Its message has no secrets or mount flags.
type Error struct {
	Code    Code
	Message string
}

// Errorf returns an *Error.
func Errorf(code Code, format string, args ...any) error {
	return &Error{code, fmt.Sprintf(format, args...)}
}

func (e *Error) Error() string { return e.Code.String() + ": " + e.Message }

// CodeOf returns OK for nil, and Unavailable for an error that is not a plugin's.
func CodeOf(err error) Code {
	if failed, ok := errors.AsType[*Error](err); ok {
		return failed.Code
	}
	if err != nil {
		return Unavailable
	}
	return OK
}
