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
}

// Variable is a variable with its secrets.
type Variable struct {
	VariableStub
	Items map[string]string `json:",omitempty"`
}

// VariableRequest is the body of PUT /v1/var/:path. Only its Items are stored.
type VariableRequest struct {
	Variable
	// Lock is Nomad's. Berth refuses a request that has one.
	Lock *struct{ ID, TTL, LockDelay string } `json:",omitempty"`
}
