package api

import (
	"encoding/json"
	"fmt"
	"time"

	structs "github.com/berth-scheduler/berth/nomad-structs"
)

// PermissionDenied begins the body of a refusal by the ACLs. Nomad's tools look for these words.
const PermissionDenied = "Permission denied"

// ACLPolicyStub is a policy in a list.
type ACLPolicyStub struct {
	Name        string
	Description string
	JobACL      *structs.JobACL `json:",omitempty"`
	CreateIndex uint64
	ModifyIndex uint64
}

// ACLPolicy is a policy with its rules.
type ACLPolicy struct {
	ACLPolicyStub
	Rules string
}

// ACLToken is a token as it is asked for and shown. SecretID is set only when
// the token is made, and for its bearer.
type ACLToken struct {
	AccessorID string
	SecretID   string
	Name       string
	Type       string
	Policies   []string
	// Roles is Nomad's. Berth refuses a token that has any.
	Roles          []struct{ ID, Name string }
	Global         bool
	CreateTime     time.Time
	ExpirationTime *time.Time
	ExpirationTTL  TTL `json:",omitempty"`
	CreateIndex    uint64
	ModifyIndex    uint64
}

// ACLBootstrapRequest may bring the secret of the first token.
type ACLBootstrapRequest struct{ BootstrapSecret string }

// TTL is a duration that JSON holds as text such as "1h", or as nanoseconds.
type TTL time.Duration

// MarshalJSON writes text.
func (t TTL) MarshalJSON() ([]byte, error) { return json.Marshal(time.Duration(t).String()) }

// UnmarshalJSON reads either form.
func (t *TTL) UnmarshalJSON(data []byte) error {
	var text string
	if json.Unmarshal(data, &text) != nil {
		return json.Unmarshal(data, (*int64)(t))
	}
	if text == "" {
		return nil
	}
	duration, err := time.ParseDuration(text)
	if err != nil {
		return fmt.Errorf("%q is not a duration such as \"8h\"", text)
	}
	*t = TTL(duration)
	return nil
}
