package api

// The kinds of object that a search covers.
const (
	SearchAll        = "all"
	SearchJobs       = "jobs"
	SearchAllocs     = "allocs"
	SearchEvals      = "evals"
	SearchNodes      = "nodes"
	SearchNamespaces = "namespaces"
	SearchNodePools  = "node_pools"
)

// SearchRequest is the body of PUT /v1/search.
type SearchRequest struct {
	Prefix  string
	Context string
}

// SearchResponse lists, by kind, the first IDs that start with the prefix.
type SearchResponse struct {
	Matches     map[string][]string
	Truncations map[string]bool
	Index       uint64
}
