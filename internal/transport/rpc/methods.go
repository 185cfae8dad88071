package rpc

import (
	"context"
	"fmt"
	"time"

	structs "github.com/berth-scheduler/berth/nomad-structs"
)

// The methods that nodes call. Each is safe to repeat. All but Register answer
// errkind.NotFound to a node that must register again.
var (
	Register     = newMethod[RegisterRequest, Lease]("Node.Register")
	Heartbeat    = newMethod[Credentials, Lease]("Node.Heartbeat")
	Report       = newMethod[ReportRequest, Empty]("Node.Report")
	ReportHealth = newMethod[HealthRequest, Empty]("Node.ReportHealth")
	// Watch blocks until there is a change, or for at most WatchTimeout.
	Watch = newMethod[WatchRequest, Assignments]("Node.Watch")
)

// The methods that servers call on each other.
var (
	Hello = newMethod[Member, Greeting]("Server.Hello")
	Join  = newMethod[Member, Empty]("Server.Join")
	Leave = newMethod[Member, Empty]("Server.Leave")
)

// WatchTimeout is the longest that a server holds a Watch call.
const WatchTimeout = 5 * time.Minute

// TTL is the time within which the next heartbeat is due.
func (l *Lease) TTL() time.Duration { return time.Duration(l.TTLMillis) * time.Millisecond }

// Add appends an allocation and, if it is new here, its version of its job.
func (a *Assignments) Add(alloc *structs.Allocation) {
	a.Allocs = append(a.Allocs, alloc)
	if a.jobOf(alloc) == nil {
		a.Jobs = append(a.Jobs, alloc.Job)
	}
}

func (a *Assignments) jobOf(alloc *structs.Allocation) *structs.Job {
	for _, job := range a.Jobs {
		if job.JobModifyIndex == alloc.JobModifyIndex && job.ID == alloc.JobID && job.Namespace == alloc.Namespace {
			return job
		}
	}
	return nil
}

// WatchAssignments calls Watch and points each allocation at its job.
func WatchAssignments(ctx context.Context, client *Client, request *WatchRequest) (*Assignments, error) {
	assignments, err := Watch.Call(ctx, client, request)
	if err != nil {
		return nil, err
	}
	for _, alloc := range assignments.Allocs {
		alloc.Job = assignments.jobOf(alloc)
		if alloc.Job == nil {
			return nil, fmt.Errorf("the server sent allocation %s without its job", alloc.ID)
		}
	}
	return assignments, nil
}
