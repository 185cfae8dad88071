package e2e

import (
	"testing"

	"github.com/shoenig/test/must"
)

func TestNetworkThatFailsIsClosedUntilItWorks(t *testing.T) {
	if !isolated(t) {
		return
	}
	a := lastingAgent(t)
	mended := a.path("mended")
	a.installPlugin("passer", "tuning")
	writeFile(t, a.path("plugins", "switch"), `#!/bin/sh
if [ $CNI_COMMAND = ADD ] && [ ! -e `+mended+` ]; then echo '{"code": 999, "msg": "out of cable"}'; exit 1; fi
exec `+a.path("plugins", "passer"))
	a.addNetwork("faulty", "10.88.0.0/24", `{"type": "switch"}`)
	a.submit(job{name: "once", kind: "batch", script: "true", group: onNetwork("cni/faulty") + "\n" + neverAgain})
	a.await("once", "failed", 1)
	a.shows("out of cable", "job", "explain", "once")

	a.kill()
	a.start()
	must.StrContains(t, a.berth("node", "status", "-self"), "out of cable")
	writeFile(t, mended, "")
	a.await("once", "complete", 1)
	a.awaitNothingLeft()
}

func TestPluginThatHangsIsNamedInAnEvent(t *testing.T) {
	if !isolated(t) {
		return
	}
	a := devAgent(t)
	woken := a.path("woken")
	a.installPlugin("passer", "tuning")
	writeFile(t, a.path("plugins", "sleeper"), `#!/bin/sh
while [ $CNI_COMMAND = ADD ] && [ ! -e `+woken+` ]; do sleep 0.1; done
exec `+a.path("plugins", "passer"))
	a.addNetwork("slow", "10.88.0.0/24", `{"type": "sleeper"}`)
	a.submit(job{name: "web", group: onNetwork("cni/slow")})
	a.shows(`Waiting for the CNI plugin "sleeper" of network cni/slow`, "alloc", "status", a.await("web", "pending", 1)[0].ID)
	writeFile(t, woken, "")
	a.await("web", "running", 1)
}
