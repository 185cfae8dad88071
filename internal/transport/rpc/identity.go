package rpc

//go:generate go tool msgp -file identity.go -o identity_gen.go -io=false -tests=false

// SignIdentities makes new tokens for a task. It answers refusal.Forbidden if
// the allocation is not the node's, or has ended.
var SignIdentities = newMethod[SignRequest, Tokens]("Node.SignIdentities")

// SignRequest names some of the identities that a task exposes.
type SignRequest struct {
	Credentials Credentials
	AllocID     string
	Task        string
	Names       []string
}

// Tokens has a JWT for each name in a SignRequest.
type Tokens struct{ ByName map[string]string }
