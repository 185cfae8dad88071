package place

import (
	"fmt"
	"testing"

	"github.com/shoenig/test/must"

	"github.com/berth-scheduler/berth/internal/auth/consent"
	"github.com/berth-scheduler/berth/internal/spec/driver/execspec"
	structs "github.com/berth-scheduler/berth/nomad-structs"
)

func nodeWith(i int, policy consent.Policy) *structs.Node {
	node := nodeOf(fmt.Sprint("node-", i))
	node.Attributes = policy.Attributes()
	return node
}

func execJob(count int, config map[string]any) *structs.Job {
	job := jobOf(count)
	task := job.TaskGroups[0].Tasks[0]
	task.Driver, task.Config = "exec", config
	return job
}

func TestAJobWaitsForANodeThatConsents(t *testing.T) {
	cluster := clusterOf(nodeWith(0, consent.Policy{}))
	job := execJob(2, map[string]any{"pid_mode": "host"})
	must.Len(t, 2, cluster.run(execJob(2, nil)).placed)
	must.Eq(t, []structs.RuledOut{{
		Reason: structs.ReasonNodeForbids, Subject: "exec.allow_host_modes", Nodes: 1,
		Message: `task "app": pid_mode = "host" is not allowed by the node's exec.allow_host_modes`,
		Remedy:  `add "pid" or "ipc" to allow_host_modes in the agent's plugin "exec" block, or change the job`,
	}}, cluster.run(job).reasons)

	cluster.SetNode(nodeWith(100, consent.Policy{Drivers: []consent.Values{execspec.Consent(nil, []string{"pid"})}}), nil)
	placed := cluster.run(job).placed
	must.Len(t, 2, placed)
	must.Eq(t, []string{"node-100", "node-100"}, []string{placed[0].NodeID, placed[1].NodeID})
}

func TestConsentFollowsTheNodesOwnValues(t *testing.T) {
	cluster := clusterOf()
	for i, mode := range map[int]string{0: "host", 100: "private", 200: "host"} {
		node := nodeWith(i, consent.Policy{})
		node.Meta["unique.mode"] = mode
		cluster.SetNode(node, nil)
	}
	plan := cluster.run(execJob(11, map[string]any{"pid_mode": "${meta.unique.mode}"}))
	must.Len(t, 10, plan.placed)
	must.Eq(t, structs.ReasonNodeForbids, plan.reasons[0].Reason)
}

func TestDriversAndCNIArgumentsNeedConsent(t *testing.T) {
	reason := func(policy consent.Policy, job *structs.Job) string {
		return clusterOf(nodeWith(0, policy)).run(job).lastReason()
	}
	const denied = `NodeForbids: the group: the driver "exec" is not allowed by the node's driver.`
	must.Eq(t, denied+"denylist", reason(consent.Policy{DeniedDrivers: []string{"exec"}}, execJob(1, nil)))
	must.Eq(t, denied+"allowlist", reason(consent.Policy{AllowedDrivers: []string{"docker"}}, execJob(1, nil)))

	job := jobOf(1)
	args := map[string]string{"MAC": "02:00:00:00:00:01"}
	job.TaskGroups[0].Networks[0] = &structs.NetworkResource{Mode: "cni/lan", CNI: &structs.CNIConfig{Args: args}}
	must.StrContains(t, reason(consent.Policy{}, job), `NodeForbids: the group: the CNI argument "MAC"`)
	must.StrHasPrefix(t, "NetworkNotFound", reason(consent.Policy{CNIArgs: []string{"MAC"}}, job))
}

func TestATemplateWaitsForANodeThatAllowsItsFunctions(t *testing.T) {
	job := jobOf(1)
	job.TaskGroups[0].Tasks[0].Templates = []*structs.Template{{EmbeddedTmpl: `file {{ env "A" | sprig_upper }}`}}
	cluster := clusterOf(nodeWith(0, consent.Policy{DeniedFunctions: []string{"sprig_*"}}))
	must.Eq(t, `NodeForbids: the group: the template function "sprig_upper" is not allowed by the node's template.function_denylist`,
		cluster.run(job).lastReason())
	cluster.SetNode(nodeWith(100, consent.Policy{DeniedFunctions: []string{"file"}}), nil)
	must.Eq(t, "node-100", cluster.run(job).placed[0].NodeID)
}
