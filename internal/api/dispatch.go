package api

// JobDispatchRequest is the body of PUT /v1/job/:id/dispatch.
type JobDispatchRequest struct {
	JobID            string
	Payload          []byte
	Meta             map[string]string
	IDPrefixTemplate string `json:"IdPrefixTemplate,omitempty"`
	Priority         int    `json:",omitempty"`
	// IdempotencyToken is outranked by the parameter idempotency_token.
	IdempotencyToken string `json:",omitempty"`
	Scope
}

// JobDispatchResponse answers a dispatch. It has no evaluation if the token was
// used before, or if the new job is periodic.
type JobDispatchResponse struct {
	DispatchedJobID string
	EvalID          string
	EvalCreateIndex uint64
	JobCreateIndex  uint64
	Index           uint64
}
