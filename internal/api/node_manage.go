package api

// NodeManageRequest is the body of PUT /v1/node/:id/manage.
type NodeManageRequest struct {
	NodeID  string
	Managed *bool
}

// Allowance is how many of something a node's allocations hold, and how many they may.
type Allowance struct{ Used, Limit int64 }
