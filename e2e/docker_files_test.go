package e2e

import (
	"strings"
	"testing"

	"github.com/berth-scheduler/berth/internal/testenv/dockertest"
)

func TestContainersSeeFilesThatChange(t *testing.T) {
	if !isolated(t) {
		return
	}
	a := newAgent(localhost(t), "-dev")
	a.withDocker("")
	a.start()
	a.berth("var", "put", "nomad/jobs/files", "v=1")
	withBlocks := func(task, blocks string) string { return strings.Replace(task, "config {", blocks+"\nconfig {", 1) }
	const show = `cat /etc/hosts; first=$(cat /token); trap exit TERM; trap 'echo signalled with $(cat /app.conf)' HUP; echo ready
		while :; do [ "$(cat /token)" = "$first" ] || echo renewed; sleep 0.2; done`
	alloc := a.runGroup("files", onNetwork("bridge"),
		withBlocks(containerTask("init", dockertest.Image, "echo 10.1.1.1 written >> /etc/hosts", `extra_hosts = ["first:10.1.1.2"]`),
			`lifecycle { hook = "prestart" }`),
		withBlocks(containerTask("main", dockertest.Image, show, `extra_hosts = ["second:10.1.1.3"]
			volumes = ["local/${NOMAD_TASK_NAME}.conf:/app.conf:ro"]
			mount {
			  type   = "bind"
			  source = "secrets/nomad_brief.jwt"
			  target = "/token"
			}`), `
			identity {
			  name = "brief"
			  aud  = ["test"]
			  file = true
			  ttl  = "10s"
			}
			template {
			  data        = "{{ with nomadVar \"nomad/jobs/files\" }}{{ .v }}{{ end }}"
			  destination = "local/main.conf"
			  change_mode = "signal"
			  splay       = "0s"
			}`))
	logs := []string{"alloc", "logs", alloc.ID, "main"}
	for _, want := range []string{"ready", "10.1.1.1 written", "10.1.1.2\tfirst", "10.1.1.3\tsecond"} {
		a.shows(want, logs...)
	}
	a.berth("var", "put", "-force", "nomad/jobs/files", "v=2")
	a.shows("signalled with 2", logs...)
	a.shows("renewed", logs...)
}
