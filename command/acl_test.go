package command

import "testing"

func TestACLMistakesNeedNoCluster(t *testing.T) {
	isolate(t)
	berth(t, 1, "acl role create -name ops", "no ACL roles")
	berth(t, 1, "acl token create -role-name ops", "no ACL roles")
	berth(t, 1, "acl policy apply -job web p -", "need -namespace")
	berth(t, 1, "acl token update some-id", "say what to change")
	berthWithInput(t, "\nnodes {}", 1, "acl policy apply p -", `line 2: unknown block "nodes": did you mean "node"?`)
	berthWithInput(t, "\n", 1, "acl policy apply p -", "is empty")
	berthWithInput(t, "\n", 1, "acl bootstrap -", "is empty")
	// The secret would be lost if the template failed only afterwards.
	berth(t, 1, "acl bootstrap -t {{.Secret}}", "can't evaluate field Secret")
}
