package api

import "encoding/json"

// EventFrame is one line of GET /v1/event/stream. A heartbeat is empty.
type EventFrame struct {
	Index  uint64  `json:",omitempty"`
	Events []Event `json:",omitempty"`
	// Error, in the last frame, says why the server ends the stream.
	Error string `json:",omitempty"`
}

// Event is a change to one thing.
type Event struct {
	Topic      string
	Type       string
	Key        string
	Namespace  string
	FilterKeys []string
	Index      uint64
	// Payload is an object that has the thing under its kind's name.
	Payload json.RawMessage
}
