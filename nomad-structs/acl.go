package structs

import "time"

// Values of ACLToken.Type.
const (
	ACLClientToken     = "client"
	ACLManagementToken = "management"
)

// ACLPolicy is a named set of rules, in Nomad's policy language.
type ACLPolicy struct {
	Name        string
	Description string
	Rules       string
	JobACL      *JobACL // nil unless the policy is attached to workloads
	CreateIndex uint64
	ModifyIndex uint64
}

// JobACL names the tasks whose identities hold a policy. A field that is empty
// matches any, and so must those after it be.
type JobACL struct{ Namespace, JobID, Group, Task string }

// ACLToken grants its bearer some policies or, as a management token, everything.
// Servers keep only a hash of its secret.
type ACLToken struct {
	AccessorID     string
	Name           string
	Type           string
	Policies       []string
	Global         bool
	CreateTime     time.Time
	ExpirationTime *time.Time // nil if it does not expire
	CreateIndex    uint64
	ModifyIndex    uint64
}
