package httpapi

import "net/http"

// route is one method of one pattern. The first pattern that matches a path is used.
type route struct {
	method  string
	pattern string
	reach   reach
	handle  func(*handler, *request) error
}

// reach says which agents answer a route themselves.
type reach uint8

const (
	cluster reach = iota // servers; other agents forward it
	local                // every agent
)

const (
	get = http.MethodGet
	put = http.MethodPut // and POST
	del = http.MethodDelete
)

var routes = []route{
	{get, "/v1/jobs", cluster, (*handler).listJobs},
	{put, "/v1/jobs", cluster, (*handler).registerJob},
	{put, "/v1/jobs/parse", cluster, (*handler).parseJob},
	{put, "/v1/validate/job", cluster, (*handler).validateJob},
	{get, "/v1/job/{id...}/summary", cluster, (*handler).readJobSummary},
	{get, "/v1/job/{id...}/allocations", cluster, (*handler).listJobAllocs},
	{get, "/v1/job/{id...}/evaluations", cluster, (*handler).listJobEvals},
	{get, "/v1/job/{id...}/versions", cluster, (*handler).listJobVersions},
	{get, "/v1/job/{id...}/submission", cluster, (*handler).readJobSubmission},
	{get, "/v1/job/{id...}/deployment", cluster, (*handler).readJobDeployment},
	{get, "/v1/job/{id...}/deployments", cluster, (*handler).listJobDeployments},
	{put, "/v1/job/{id...}/evaluate", cluster, (*handler).evaluateJob},
	{put, "/v1/job/{id...}/plan", cluster, (*handler).planJob},
	{get, "/v1/job/{id...}/explain", cluster, (*handler).explainJob},
	{put, "/v1/job/{id...}/explain", cluster, (*handler).explainProposedJob},
	{get, "/v1/job/{id...}/scale", cluster, (*handler).readJobScale},
	{put, "/v1/job/{id...}/scale", cluster, (*handler).scaleJob},
	{put, "/v1/job/{id...}/revert", cluster, (*handler).refuseRoute},
	{put, "/v1/job/{id...}/stable", cluster, (*handler).refuseRoute},
	{put, "/v1/job/{id...}/dispatch", cluster, (*handler).refuseRoute},
	{put, "/v1/job/{id...}/periodic/force", cluster, (*handler).refuseRoute},
	{get, "/v1/job/{id...}/services", cluster, (*handler).refuseRoute},
	{get, "/v1/job/{id...}", cluster, (*handler).readJob},
	{put, "/v1/job/{id...}", cluster, (*handler).registerJob},
	{del, "/v1/job/{id...}", cluster, (*handler).stopJob},

	{get, "/v1/allocations", cluster, (*handler).listAllocs},
	{get, "/v1/allocation/{id}", cluster, (*handler).readAlloc},
	{put, "/v1/allocation/{id}/stop", cluster, (*handler).stopAlloc},

	{get, "/v1/evaluations", cluster, (*handler).listEvals},
	{get, "/v1/evaluation/{id}", cluster, (*handler).readEval},
	{get, "/v1/evaluation/{id}/allocations", cluster, (*handler).listEvalAllocs},

	{get, "/v1/node/pools", cluster, (*handler).listNodePools},
	{put, "/v1/node/pools", cluster, (*handler).putNodePool},
	{get, "/v1/node/pool/{id}", cluster, (*handler).readNodePool},
	{put, "/v1/node/pool/{id}", cluster, (*handler).putNodePool},
	{del, "/v1/node/pool/{id}", cluster, (*handler).deleteNodePool},
	{get, "/v1/node/pool/{id}/nodes", cluster, (*handler).listNodePoolNodes},
	{get, "/v1/node/pool/{id}/jobs", cluster, (*handler).listNodePoolJobs},

	{get, "/v1/nodes", cluster, (*handler).listNodes},
	{get, "/v1/node/{id}", cluster, (*handler).readNode},
	{get, "/v1/node/{id}/allocations", cluster, (*handler).listNodeAllocs},
	{put, "/v1/node/{id}/eligibility", cluster, (*handler).setNodeEligibility},

	{get, "/v1/namespaces", cluster, (*handler).listNamespaces},
	{put, "/v1/namespace", cluster, (*handler).putNamespace},
	{get, "/v1/namespace/{id}", cluster, (*handler).readNamespace},
	{put, "/v1/namespace/{id}", cluster, (*handler).putNamespace},
	{del, "/v1/namespace/{id}", cluster, (*handler).deleteNamespace},

	{get, "/v1/client/fs/logs/{id}", cluster, (*handler).askAllocNode},
	{get, "/v1/client/fs/ls/{id}", cluster, (*handler).askAllocNode},
	{get, "/v1/client/fs/stat/{id}", cluster, (*handler).askAllocNode},
	{get, "/v1/client/fs/cat/{id}", cluster, (*handler).askAllocNode},
	{get, "/v1/client/fs/readat/{id}", cluster, (*handler).askAllocNode},
	{get, "/v1/client/allocation/{id}/stats", cluster, (*handler).askAllocNode},
	{get, "/v1/client/allocation/{id}/checks", cluster, (*handler).askAllocNode},
	{get, "/v1/client/stats", local, (*handler).askNode},

	{put, "/v1/search", cluster, (*handler).search},
	{get, "/v1/status/leader", cluster, (*handler).readLeader},
	{get, "/v1/status/peers", cluster, (*handler).listPeers},
	{get, "/v1/regions", cluster, (*handler).listRegions},
	{get, "/v1/agent/members", cluster, (*handler).listMembers},
	{get, "/v1/agent/self", local, (*handler).readSelf},
	{get, "/v1/agent/health", local, (*handler).readHealth},

	{get, "/debug/pprof/", local, (*handler).profile},
	{get, "/debug/pprof/{id}", local, (*handler).profile},
}
