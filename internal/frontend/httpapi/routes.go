package httpapi

import (
	"net/http"
	"slices"

	"github.com/berth-scheduler/berth/internal/auth/acl"
)

// route is one method of one pattern. A pattern without a wildcard outranks the others, of which the first that matches is used.
type route struct {
	method  string
	pattern string
	reach   reach
	access  access
	handle  func(*handler, *request) error
}

// reach says which agents answer a route themselves. The others forward it.
type reach uint8

const (
	leader     reach = iota // the leader; any server for a GET with ?stale
	leaderRead              // the same for a PUT that changes nothing
	anyServer               // needs no leader, and so reads the server's own copy of the state
	anyAgent                // is about the agent itself; h.Server may be nil
)

const (
	get = http.MethodGet
	put = http.MethodPut // and POST
	del = http.MethodDelete
)

// allRoutes returns the routes of the declared objects, and then the others.
func allRoutes() []route { return slices.Concat(objectRoutes, routes) }

var routes = []route{
	{get, "/v1/jobs", leader, inNamespace(acl.ListJobs), (*handler).listJobs},
	{put, "/v1/jobs", leader, onJob(acl.SubmitJob, acl.RegisterJob), (*handler).registerJob},
	{put, "/v1/jobs/parse", anyServer, inNamespace(acl.ParseJob, acl.SubmitJob), (*handler).parseJob},
	{put, "/v1/validate/job", leader, onJob(acl.ReadJob), (*handler).validateJob},
	{get, "/v1/job/{id...}/summary", leader, inNamespace(acl.ReadJob), (*handler).readJobSummary},
	{get, "/v1/job/{id...}/allocations", leader, inNamespace(acl.ReadJob), (*handler).listJobAllocs},
	{get, "/v1/job/{id...}/evaluations", leader, inNamespace(acl.ReadJob), (*handler).listJobEvals},
	{get, "/v1/job/{id...}/versions", leader, inNamespace(acl.ReadJob), (*handler).listJobVersions},
	{get, "/v1/job/{id...}/actions", leader, inNamespace(acl.ReadJob), (*handler).listJobActions},
	{get, "/v1/job/{id...}/action", anyServer, inNamespace(acl.AllocExec), (*handler).runJobAction},
	{get, "/v1/job/{id...}/submission", leader, inNamespace(acl.ReadJob), (*handler).readJobSubmission},
	{get, "/v1/job/{id...}/deployment", leader, inNamespace(acl.ReadJob), (*handler).readJobDeployment},
	{get, "/v1/job/{id...}/deployments", leader, inNamespace(acl.ReadJob), (*handler).listJobDeployments},
	{put, "/v1/job/{id...}/evaluate", leader, onJob(acl.SubmitJob, acl.EvaluateJob), (*handler).evaluateJob},
	{put, "/v1/job/{id...}/plan", leader, onJob(acl.SubmitJob, acl.PlanJob), (*handler).planJob},
	{get, "/v1/job/{id...}/explain", leader, inNamespace(acl.ReadJob), (*handler).explainJob},
	{put, "/v1/job/{id...}/explain", leader, onJob(acl.SubmitJob, acl.PlanJob), (*handler).explainProposedJob},
	{get, "/v1/job/{id...}/scale", leader, inNamespace(acl.ReadJob, acl.ReadJobScaling), (*handler).readJobScale},
	{put, "/v1/job/{id...}/scale", leader, onJob(acl.ScaleJob, acl.SubmitJob), (*handler).scaleJob},
	{put, "/v1/job/{id...}/revert", leader, onJob(acl.SubmitJob, acl.RevertJob), (*handler).revertJob},
	{put, "/v1/job/{id...}/stable", leader, onJob(acl.SubmitJob, acl.StableJob), (*handler).markJobStable},
	{put, "/v1/job/{id...}/dispatch", leader, onJob(acl.DispatchJob), (*handler).dispatchJob},
	{put, "/v1/job/{id...}/periodic/force", leader, inNamespace(acl.SubmitJob, acl.ForcePeriodicJob), (*handler).forceLaunch},
	{get, "/v1/job/{id...}/services", leader, inNamespace(acl.ReadJob), (*handler).listJobServices},
	{get, "/v1/job/{id...}", leader, inNamespace(acl.ReadJob), (*handler).readJob},
	{put, "/v1/job/{id...}", leader, onJob(acl.SubmitJob, acl.RegisterJob), (*handler).registerJob},
	{del, "/v1/job/{id...}", leader, inNamespace(acl.SubmitJob, acl.DeregisterJob, acl.PurgeJob), (*handler).stopJob},

	{get, "/v1/allocations", leader, inNamespace(acl.ReadJob), (*handler).listAllocs},
	{get, "/v1/allocation/{id}", leader, onAlloc(acl.ReadJob), (*handler).readAlloc},
	{put, "/v1/allocation/{id}/stop", leader, onAlloc(acl.AllocLifecycle), (*handler).stopAlloc},
	{get, "/v1/allocation/{id}/services", leader, onAlloc(acl.ReadJob), (*handler).listAllocServices},

	{get, "/v1/services", leader, inNamespace(acl.ReadJob), (*handler).listServices},
	{get, "/v1/service/{id...}", leader, inNamespace(acl.ReadJob), (*handler).readService},
	{get, "/v1/virtual-address/{id...}", leader, inNamespace(acl.ReadJob), (*handler).readVirtualAddress},
	{del, "/v1/service/{id...}", leader, inNamespace(acl.SubmitJob, acl.DeleteServiceRegistration), (*handler).deleteService},

	{get, "/v1/evaluations", leader, inNamespace(acl.ReadJob), (*handler).listEvals},
	{get, "/v1/evaluation/{id}", leader, inNamespaceOf("evaluation", acl.ReadJob), (*handler).readEval},
	{get, "/v1/evaluation/{id}/allocations", leader, inNamespaceOf("evaluation", acl.ReadJob), (*handler).listEvalAllocs},

	{get, "/v1/deployments", leader, inNamespace(acl.ReadJob), (*handler).listDeployments},
	{get, "/v1/deployment/{id}", leader, onDeployment(acl.ReadJob), (*handler).readDeployment},
	{get, "/v1/deployment/allocations/{id}", leader, onDeployment(acl.ReadJob), (*handler).listDeploymentAllocs},
	{put, "/v1/deployment/promote/{id}", leader, onDeployment(acl.SubmitJob, acl.PromoteDeployment), (*handler).promoteDeployment},
	{put, "/v1/deployment/pause/{id}", leader, onDeployment(acl.SubmitJob, acl.PauseDeployment), (*handler).pauseDeployment},
	{put, "/v1/deployment/fail/{id}", leader, onDeployment(acl.SubmitJob, acl.FailDeployment), (*handler).failDeployment},
	{put, "/v1/deployment/allocation-health/{id}", leader, onDeployment(acl.SubmitJob, acl.SetAllocHealth), (*handler).setAllocHealth},

	{get, "/v1/node/pool/{id}/nodes", leader, poolNodes, (*handler).listNodePoolNodes},
	{get, "/v1/node/pool/{id}/jobs", leader, inPool(acl.Read), (*handler).listNodePoolJobs},

	{get, "/v1/capacity", leader, nodeRead, (*handler).readCapacity},
	{get, "/v1/nodes", leader, nodeRead, (*handler).listNodes},
	{get, "/v1/node/{id}", leader, nodeRead, (*handler).readNode},
	{get, "/v1/node/{id}/allocations", leader, nodeRead, (*handler).listNodeAllocs},
	{put, "/v1/node/{id}/eligibility", leader, nodeWrite, (*handler).setNodeEligibility},
	{put, "/v1/node/{id}/drain", leader, nodeWrite, (*handler).drainNode},
	{put, "/v1/node/{id}/manage", leader, nodeWrite, (*handler).manageNode},
	{put, "/v1/node/{id}/purge", leader, nodeWrite, (*handler).purgeNode},

	{get, "/v1/ipam/claims", leader, inNamespace(acl.ReadJob), (*handler).listClaims},

	{put, "/v1/network/policies", leader, networkPolicyWrite, (*handler).applyNetworkPolicies},
	{get, "/v1/network/policy/{id}/status", leader, networkPolicyRead, (*handler).readNetworkPolicyStatus},
	{get, "/v1/network/job/{id...}", leader, inNamespace(acl.ReadJob), (*handler).readJobNetwork},
	{get, "/v1/network/check", leader, inNamespaceOf("job", acl.ReadJob).scoped(), (*handler).checkNetwork},

	{get, variablePattern, leader, onVariable(acl.Read).scoped(), (*handler).readVariable},
	{put, variablePattern, leader, onVariable(acl.Write), (*handler).putVariable},
	{del, variablePattern, leader, onVariable(acl.Destroy), (*handler).deleteVariable},

	{get, "/v1/volumes", leader, volumeList, (*handler).listVolumes},
	{get, "/v1/volumes/external", leader, volumeList, (*handler).listExternalVolumes},
	{get, "/v1/volume/csi/{id}", leader, volumeRead, (*handler).readVolume},
	{put, "/v1/volume/csi/{id}", leader, volumeWrite, (*handler).registerVolumes},
	{del, "/v1/volume/csi/{id}", leader, volumeWrite, (*handler).deregisterVolume},
	{put, "/v1/volume/csi/{id}/create", leader, volumeWrite, (*handler).createVolumes},
	{del, "/v1/volume/csi/{id}/delete", leader, volumeWrite, (*handler).deleteVolume},
	{del, "/v1/volume/csi/{id}/detach", leader, volumeWrite, (*handler).detachVolume},
	{get, "/v1/plugins", leader, pluginList, (*handler).listPlugins},
	{get, "/v1/plugin/csi/{id}", leader, pluginRead, (*handler).readPlugin},

	{get, "/v1/client/fs/logs/{id}", anyServer, onAlloc(acl.ReadLogs, acl.ReadFS), (*handler).askAllocNode},
	{get, "/v1/client/fs/ls/{id}", anyServer, onAlloc(acl.ReadFS), (*handler).askAllocNode},
	{get, "/v1/client/fs/stat/{id}", anyServer, onAlloc(acl.ReadFS), (*handler).askAllocNode},
	{get, "/v1/client/fs/cat/{id}", anyServer, onAlloc(acl.ReadFS), (*handler).askAllocNode},
	{get, "/v1/client/fs/readat/{id}", anyServer, onAlloc(acl.ReadFS), (*handler).askAllocNode},
	{get, "/v1/client/fs/stream/{id}", anyServer, onAlloc(acl.ReadFS), (*handler).askAllocNode},
	{get, "/v1/client/allocation/{id}/exec", anyServer, onAlloc(acl.AllocExec), (*handler).execInAlloc},
	{get, "/v1/client/allocation/{id}/stats", anyServer, onAlloc(acl.ReadJob), (*handler).askAllocNode},
	{get, "/v1/client/allocation/{id}/checks", anyServer, onAlloc(acl.ReadJob), (*handler).askAllocNode},
	{put, "/v1/client/allocation/{id}/restart", anyServer, onAlloc(acl.AllocLifecycle), (*handler).askAllocNode},
	{put, "/v1/client/allocation/{id}/signal", anyServer, onAlloc(acl.AllocLifecycle), (*handler).askAllocNode},
	{get, "/v1/client/stats", anyAgent, nodeRead, (*handler).askNode},
	{get, "/v1/client/metadata", anyAgent, nodeRead, (*handler).askNode},
	{put, "/v1/client/metadata", anyAgent, nodeWrite, (*handler).applyNodeMeta},

	{get, "/v1/operator/raft/configuration", leader, management, (*handler).readRaftConfiguration},
	{del, "/v1/operator/raft/peer", leader, management, (*handler).removeRaftPeer},
	{get, "/v1/operator/snapshot", leader, inArea(acl.Operator, acl.SnapshotSave), (*handler).saveSnapshot},
	{put, "/v1/operator/snapshot", leader, management, (*handler).restoreSnapshot},
	{put, "/v1/acl/identity/client-introduction-token", leader, nodeWrite, (*handler).introduceNode},
	{get, "/v1/operator/keyring/keys", leader, inArea(acl.Operator, acl.KeyringRead), (*handler).listRootKeys},
	{put, "/v1/operator/keyring/rotate", leader, inArea(acl.Operator, acl.KeyringRotate), (*handler).rotateRootKey},
	{del, "/v1/operator/keyring/key/{id}", leader, inArea(acl.Operator, acl.KeyringDelete), (*handler).removeRootKey},
	{get, jwksPath, anyServer, public, (*handler).readJWKS},
	{get, "/.well-known/openid-configuration", anyServer, public, (*handler).readOpenIDConfiguration},
	{get, "/v1/operator/scheduler/configuration", leader, inArea(acl.Operator, acl.Read), (*handler).readSchedulerConfiguration},
	{put, "/v1/operator/scheduler/configuration", leader, operatorWrite, (*handler).setSchedulerConfiguration},
	{put, "/v1/system/gc", leader, management, (*handler).collectGarbage},

	{put, "/v1/acl/bootstrap", leader, public, withACLs((*handler).bootstrap)},
	{get, "/v1/acl/policy/self", leader, anyToken, withACLs(policies.serveList)},
	{put, "/v1/acl/token", leader, management, withACLs((*handler).putToken)},
	{get, "/v1/acl/token/self", leader, anyone, withACLs((*handler).readOwnToken)},
	{put, "/v1/acl/token/{id}", leader, management, withACLs((*handler).putToken)},
	{del, "/v1/acl/token/{id}", leader, management, withACLs((*handler).deleteToken)},

	{get, "/v1/event/stream", anyServer, subscribedTopics.scoped(), (*handler).streamEvents},
	{put, "/v1/search", leaderRead, anyone.scoped(), (*handler).search},
	{get, "/v1/status/leader", anyServer, public, (*handler).readLeader},
	{get, "/v1/status/peers", anyServer, public, (*handler).listPeers},
	{get, "/v1/regions", anyServer, public, (*handler).listRegions},
	{get, "/v1/agent/members", anyServer, nodeRead, (*handler).listMembers},
	{get, "/v1/agent/self", anyAgent, agentRead, (*handler).readSelf},
	{get, "/v1/agent/health", anyAgent, public, (*handler).readHealth},
	{get, "/v1/metrics", anyAgent, agentRead, (*handler).readMetrics},

	{get, "/debug/pprof/", anyAgent, agentWrite, (*handler).profile},
	{get, "/debug/pprof/{id}", anyAgent, agentWrite, (*handler).profile},
}
