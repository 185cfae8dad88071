// Package api holds the JSON types of the HTTP API, which have Nomad's shape.
package api

// The headers of requests and answers.
const (
	HeaderToken       = "X-Nomad-Token"
	HeaderIndex       = "X-Nomad-Index"
	HeaderNextToken   = "X-Nomad-NextToken"
	HeaderKnownLeader = "X-Nomad-KnownLeader"
	HeaderLastContact = "X-Nomad-LastContact"
	// HeaderUnknownNamespace says that a read was of a namespace that does not exist, and what to do.
	// The answer is otherwise that for an empty one, which is what Nomad's tools expect.
	HeaderUnknownNamespace = "X-Berth-Unknown-Namespace"
)

// AllNamespaces stands for every namespace in a list request.
const AllNamespaces = "*"
