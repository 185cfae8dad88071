package api

import structs "github.com/berth-scheduler/berth/nomad-structs"

// Hold counts the replicas that wait for one thing other than a node; see scheduler.Hold.
type Hold struct {
	Cause    string
	Replicas int
	Message  string
}

// Room is how far a group could grow; see scheduler.Room.
type Room struct {
	More    int
	AtLeast bool
	Limits  []structs.RuledOut `json:",omitempty"`
}

// NodeFit is whether one node would take a replica; see scheduler.NodeFinding.
type NodeFit struct {
	Replicas int
	Obstacle *structs.RuledOut `json:",omitempty"`
}
