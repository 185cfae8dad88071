// Package identity signs and checks the JSON Web Tokens that name a task. Its
// claims, subjects and file names are Nomad's.
package identity

import (
	"cmp"
	"path"
	"strings"
	"time"

	"github.com/go-jose/go-jose/v4/jwt"

	"github.com/berth-scheduler/berth/internal/base/uuid"
	structs "github.com/berth-scheduler/berth/nomad-structs"
)

const (
	// DefaultName is that of an identity block without one.
	DefaultName = "default"
	// APIAudience is the audience of the tokens that the cluster's own API accepts.
	APIAudience = "nomadproject.io"
	// NamedTTL is the life of a named identity without a ttl. Other services cannot see its allocation end.
	NamedTTL = time.Hour
)

// Values of an identity's change_mode.
const (
	ChangeNoop    = "noop"
	ChangeRestart = "restart"
	ChangeSignal  = "signal"
)

// Claims are what a token says.
type Claims struct {
	jwt.Claims
	Namespace    string `json:"nomad_namespace"`
	JobID        string `json:"nomad_job_id"`
	AllocationID string `json:"nomad_allocation_id"`
	Task         string `json:"nomad_task"`
}

// Issuer describes the cluster that signs.
type Issuer struct {
	Region string
	URL    string // empty if tokens have no iss
}

// Claims returns those of a new token for one of a task's identities.
func (i Issuer) Claims(alloc *structs.Allocation, task string, block *structs.WorkloadIdentity, now time.Time) *Claims {
	jobID := alloc.JobID
	if alloc.Job != nil {
		jobID = alloc.Job.SubmittedID()
	}
	claims := &Claims{
		Namespace: alloc.Namespace, JobID: jobID, AllocationID: alloc.ID, Task: task,
		Claims: jwt.Claims{
			Issuer: i.URL, Audience: block.Audience, ID: uuid.New(),
			Subject:  strings.Join([]string{i.Region, alloc.Namespace, jobID, alloc.TaskGroup, task, Name(block)}, ":"),
			IssuedAt: jwt.NewNumericDate(now), NotBefore: jwt.NewNumericDate(now),
		},
	}
	if Name(block) == DefaultName {
		claims.Audience = jwt.Audience{APIAudience}
	}
	if block.TTL > 0 {
		claims.Expiry = jwt.NewNumericDate(now.Add(block.TTL))
	}
	return claims
}

// Blocks returns all of a task's identity blocks.
func Blocks(task *structs.Task) []*structs.WorkloadIdentity {
	if task.Identity == nil {
		return task.Identities
	}
	return append([]*structs.WorkloadIdentity{task.Identity}, task.Identities...)
}

// Exposed returns the identities that a task can see.
func Exposed(task *structs.Task) (exposed []*structs.WorkloadIdentity) {
	for _, block := range Blocks(task) {
		if block.Env || block.File {
			exposed = append(exposed, block)
		}
	}
	return exposed
}

// Name returns an identity's name.
func Name(block *structs.WorkloadIdentity) string { return cmp.Or(block.Name, DefaultName) }

// TTL returns how long an identity's tokens are valid, or 0 for as long as their allocation lives.
func TTL(block *structs.WorkloadIdentity) time.Duration {
	if Name(block) == DefaultName {
		return block.TTL
	}
	return cmp.Or(block.TTL, NamedTTL)
}

// Default returns a task's default identity, which it has even without a block.
func Default(task *structs.Task) *structs.WorkloadIdentity {
	for _, block := range Blocks(task) {
		if Name(block) == DefaultName {
			return block
		}
	}
	return &structs.WorkloadIdentity{}
}

// Variable returns the environment variable that holds an identity's token.
func Variable(block *structs.WorkloadIdentity) string {
	if Name(block) == DefaultName {
		return "NOMAD_TOKEN"
	}
	return "NOMAD_TOKEN_" + block.Name
}

// File returns the path of an identity's token within its task's directory.
func File(block *structs.WorkloadIdentity) string {
	switch {
	case block.Filepath != "":
		return path.Clean(block.Filepath)
	case Name(block) == DefaultName:
		return "secrets/nomad_token"
	}
	return "secrets/nomad_" + block.Name + ".jwt"
}
