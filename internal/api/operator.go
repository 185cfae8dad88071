package api

import "encoding/base64"

// RaftConfiguration answers GET /v1/operator/raft/configuration.
type RaftConfiguration struct {
	Servers []RaftServer
	Index   uint64
}

// RaftServer is a server in Raft's configuration.
type RaftServer struct {
	ID           string
	Node         string
	Address      string
	Leader       bool
	Voter        bool
	RaftProtocol string
}

// HeaderDigest carries a snapshot's checksum.
const HeaderDigest = "Digest"

// Digest returns the value of HeaderDigest for a SHA-256 sum.
func Digest(sum []byte) string { return "sha-256=" + base64.StdEncoding.EncodeToString(sum) }

// NodePurgeResponse answers PUT /v1/node/:id/purge.
type NodePurgeResponse struct {
	EvalIDs         []string
	EvalCreateIndex uint64
	NodeUpdateResponse
}

// NodeMetaRequest is the body of PUT /v1/client/metadata. A nil value unsets its key.
type NodeMetaRequest struct {
	NodeID string
	Meta   map[string]*string
}

// NodeMeta answers GET and PUT /v1/client/metadata.
type NodeMeta struct {
	Meta    map[string]string  // Dynamic laid over Static
	Dynamic map[string]*string // set through the API
	Static  map[string]string  // from the agent's configuration
}
