package e2e

import (
	"fmt"
	"syscall"
	"testing"

	"github.com/hashicorp/nomad/api"
	"github.com/shoenig/test/must"
)

func TestClientDrainsItselfOnShutdown(t *testing.T) {
	if !isolated(t) {
		return
	}
	c := newCluster(t, 1, 1)
	server, leaver := c.servers[0], c.clients[0]
	c.configure("acl", "acl { enabled = true }")
	leaver.configure("drain", "leave_on_terminate = true\nclient {\ndrain_on_shutdown { deadline = \"1m\" }\n}")
	server.start()
	root, _, err := server.api.ACLTokens().Bootstrap(nil)
	must.NoError(t, err)
	// Only the test's own requests have the token.
	server.api.SetSecretID(root.SecretID)
	server.env = []string{"NOMAD_TOKEN=" + root.SecretID}
	leaver.api.SetSecretID(root.SecretID)
	leaver.start()
	server.submit(job{name: "web", group: `migrate { min_healthy_time = "0s" }`})
	first := server.await("web", "running", 1)[0]
	stayer := c.addClient()
	stayer.configure("acl", "acl { enabled = true }")
	stayer.api.SetSecretID(root.SecretID)
	stayer.start()

	// It does not leave on this signal.
	must.Zero(t, leaver.process.end(syscall.SIGINT))
	leaver.start()
	server.mustBeUntouched(first)

	must.Zero(t, leaver.process.end(syscall.SIGTERM))
	node, _, err := server.api.Nodes().Info(first.NodeID, nil)
	must.NoError(t, err)
	must.Eq(t, api.DrainStatusComplete, node.LastDrain.Status)
	must.Eq(t, api.NodeSchedulingIneligible, node.SchedulingEligibility)
	must.Eq(t, first.ID, server.await("web", "complete", 1)[0].ID)
	must.Eq(t, "client2", server.await("web", "running", 1)[0].NodeName)

	leaver.start()
	eventually(t, func() error {
		node, _, err := server.api.Nodes().Info(first.NodeID, nil)
		if err == nil && node.SchedulingEligibility != api.NodeSchedulingEligible {
			return fmt.Errorf("the node is %s", node.SchedulingEligibility)
		}
		return err
	})
}
