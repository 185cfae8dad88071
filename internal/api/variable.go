package api

import (
	"net/url"
	"strings"
)

// VariablePath returns the route of a variable.
func VariablePath(path string) string {
	return "var/" + strings.ReplaceAll(url.PathEscape(path), "%2F", "/")
}

// VariableStub is a variable in a list.
type VariableStub struct {
	Namespace   string
	Path        string
	CreateIndex uint64
	ModifyIndex uint64
	CreateTime  int64 // Unix nanoseconds
	ModifyTime  int64
	// Lock is shown only to its holder and to management tokens.
	Lock *VariableLock `json:",omitempty"`
}

// Variable is a variable with its secrets.
type Variable struct {
	VariableStub
	Items map[string]string `json:",omitempty"`
}

// VariableLock is a hold on a variable. Its times are durations such as "15s".
type VariableLock struct{ ID, TTL, LockDelay string }
