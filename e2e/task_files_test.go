package e2e

import (
	"archive/tar"
	"bytes"
	"compress/gzip"
	"crypto/sha256"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/hashicorp/nomad/api"
	"github.com/shoenig/test/must"

	"github.com/berth-scheduler/berth/internal/testenv"
	"github.com/berth-scheduler/berth/internal/testenv/dockertest"
)

// shellTask is a task block with more settings.
func shellTask(name, script, more string) string {
	return fmt.Sprintf(`task %q {
	  driver = "raw_exec"
	  config {
	    command = "/bin/sh"
	    args    = ["-c", %q]
	  }
	  resources {
	    cpu    = 20
	    memory = 16
	  }
	  %s
	}
	`, name, script, more)
}

// templateBlock acts on a change at once.
func templateBlock(destination, data, more string) string {
	return fmt.Sprintf("template {\ndestination = %q\ndata = %q\nsplay = \"0s\"\n%s\n}\n", destination, data, more)
}

func (a *agent) allocPath(alloc *api.Allocation, name string) string {
	return a.path("data", "alloc", alloc.ID, name)
}

// awaitFile waits until a file of an allocation's holds exactly want.
func (a *agent) awaitFile(alloc *api.Allocation, name, want string) {
	a.t.Helper()
	eventually(a.t, func() error {
		if content, err := os.ReadFile(a.allocPath(alloc, name)); string(content) != want {
			return errors.Join(fmt.Errorf("%s holds %q, not %q", name, content, want), err)
		}
		return nil
	})
}

func TestTemplatesFollowVariablesAndServices(t *testing.T) {
	if !isolated(t) {
		return
	}
	a := newAgent(localhost(t), "-server", "-client", "-network-interface", "lo")
	a.enableACLs()
	a.start()
	root, _, err := a.api.ACLTokens().Bootstrap(nil)
	must.NoError(t, err)
	a.api.SetSecretID(root.SecretID)
	a.env = []string{"BERTH_TOKEN=" + root.SecretID}

	const word = `{{ with nomadVar "nomad/jobs/app" }}{{ .word }}{{ end }}`
	a.submit(job{name: "app", group: shellTask("env", `echo $WORD >> ../alloc/env; exec sleep 600`,
		templateBlock("secrets/env", "WORD="+word, "env = true")+templateBlock("local/stamp", "{{ sprig_uuidv4 }}", "")) +
		shellTask("signal", `trap 'cat local/peers >> ../alloc/signal' HUP; echo ready > ../alloc/signal; while sleep 0.05; do :; done`,
			templateBlock("local/peers", `{{ range service "web" }}{{ .Address }}:{{ .Port }} {{ end }}`, `change_mode = "signal"`)) +
		shellTask("script", "exec sleep 600", templateBlock("local/word", word, `change_mode = "script"
			change_script {
			  command = "/bin/cp"
			  args    = ["${NOMAD_TASK_DIR}/word", "${NOMAD_ALLOC_DIR}/script"]
			  timeout = "1m"
			}`))})
	alloc := a.await("app", "running", 1)[0]
	a.shows(`Missing: variable "nomad/jobs/app"`, "alloc", "status", alloc.ID)
	must.FileNotExists(t, a.allocPath(alloc, "alloc/env"))

	a.berth("var", "put", "nomad/jobs/app", "word=one")
	a.awaitFile(alloc, "alloc/env", "one\n")
	a.shows(`Task "script" is "running"`, "alloc", "status", alloc.ID)
	must.StrContains(t, a.succeed("findmnt", "-no", "FSTYPE", a.allocPath(alloc, "env/secrets")), "tmpfs")
	a.berth("var", "put", "-force", "nomad/jobs/app", "word=two")
	a.awaitFile(alloc, "alloc/env", "one\ntwo\n")
	a.awaitFile(alloc, "alloc/script", "two")

	// A new agent restarts nothing for unchanged data, and follows the next change.
	a.kill()
	a.start()
	a.awaitFile(alloc, "alloc/signal", "ready\n")
	a.submit(job{name: "web", group: "network {\nport \"http\" {}\n}\nservice {\nname = \"web\"\nport = \"http\"\n}"})
	a.awaitFile(alloc, "alloc/signal", "ready\n"+hostPort(a.await("web", "running", 1)[0])+" ")
	a.berth("var", "put", "-force", "nomad/jobs/app", "word=three")
	a.awaitFile(alloc, "alloc/env", "one\ntwo\nthree\n")

	// Another job reads the variable only once a policy allows that.
	a.submit(job{name: "other", group: shellTask("reader", "exec sleep 600", templateBlock("local/word", word, ""))})
	other := a.await("other", "running", 1)[0]
	a.shows("permission denied", "alloc", "status", other.ID)
	a.berth("acl", "policy", "apply", "-namespace", "default", "-job", "other", "shared", writeFile(t, a.path("shared.hcl"),
		"namespace \"default\" {\nvariables {\npath \"nomad/jobs/app\" { capabilities = [\"read\"] }\n}\n}"))
	a.awaitFile(other, "reader/local/word", "three")
}

func TestArtifactFeedsATemplate(t *testing.T) {
	if !isolated(t) {
		return
	}
	const text = `hello from {{ env "NOMAD_TASK_NAME" }} in {{ env "node.datacenter" }}`
	var packed bytes.Buffer
	compressed := gzip.NewWriter(&packed)
	archive := tar.NewWriter(compressed)
	must.NoError(t, archive.WriteHeader(&tar.Header{Name: "app/greeting.tpl", Mode: 0o644, Size: int64(len(text))}))
	_, err := archive.Write([]byte(text))
	must.NoError(t, errors.Join(err, archive.Close(), compressed.Close()))
	var requests atomic.Int32
	site := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if requests.Add(1) == 1 || r.URL.Path != "/app-linux.tgz" {
			w.WriteHeader(http.StatusServiceUnavailable)
		} else {
			_, _ = w.Write(packed.Bytes())
		}
	}))
	defer site.Close()

	a := devAgent(t)
	a.submit(job{name: "app", group: shellTask("main", "cat local/greeting >> ../alloc/seen; exec sleep 600", fmt.Sprintf(`
		restart { delay = "10ms" }
		artifact {
		  source = "%s/app-${attr.kernel.name}.tgz"
		  options { checksum = "sha256:%x" }
		}
		template {
		  source      = "local/app/greeting.tpl"
		  destination = "${NOMAD_TASK_DIR}/greeting"
		}`, site.URL, sha256.Sum256(packed.Bytes())))})
	alloc := a.await("app", "running", 1)[0]
	const greeting = "hello from main in dc1"
	a.awaitFile(alloc, "alloc/seen", greeting)
	a.shows("503 Service Unavailable", "alloc", "status", alloc.ID)

	a.shows(`Task "main" is "running"`, "alloc", "status", alloc.ID)
	a.berth("alloc", "restart", alloc.ID, "main")
	a.awaitFile(alloc, "alloc/seen", greeting+greeting)
	must.Eq(t, 2, requests.Load())
}

func TestRestartAndSignalFromBothCLIs(t *testing.T) {
	nomad := testenv.Program(t, "nomad")
	if !isolated(t) {
		return
	}
	a := devAgent(t)
	a.submit(job{
		name: "app", script: `trap 'echo usr1 >> ../alloc/log' USR1; echo main >> ../alloc/log; while sleep 0.05; do :; done`,
		group: neverAgain + "\n" + shellTask("init", "echo init >> ../alloc/log", `lifecycle { hook = "prestart" }`),
	})
	alloc := a.await("app", "running", 1)[0]
	log := ""
	logs := func(lines ...string) {
		t.Helper()
		log += strings.Join(lines, "\n") + "\n"
		a.awaitFile(alloc, "alloc/log", log)
		eventually(t, func() error {
			state := a.allocs("app")[0].TaskStates["t"]
			if state.State != "running" || int(state.Restarts) != strings.Count(log, "main")-1 {
				return fmt.Errorf("the task is %s after %d restarts", state.State, state.Restarts)
			}
			return nil
		})
	}
	logs("init", "main")
	for _, cli := range []string{nomad, program("berth")} {
		a.succeed(cli, "alloc", "signal", "-s", "SIGUSR1", alloc.ID[:8], "t")
		logs("usr1")
		a.succeed(cli, "alloc", "restart", alloc.ID[:8])
		logs("main")
		a.succeed(cli, "alloc", "restart", "-all-tasks", alloc.ID[:8])
		logs("init", "main")
		must.StrContains(t, a.exits(1, cli, "alloc", "restart", "-task", "init", alloc.ID), `task "init" is not running`)
		must.StrContains(t, a.exits(1, cli, "alloc", "signal", "-s", "SIGNOPE", alloc.ID), "is not a signal")
	}
}

func TestStickyDiskSurvivesAnUpdate(t *testing.T) {
	if !isolated(t) {
		return
	}
	a := devAgent(t)
	version := func(name string) job {
		return job{
			name: "app", group: "ephemeral_disk { sticky = true }\nupdate { min_healthy_time = \"10ms\" }",
			script: fmt.Sprintf(`trap 'echo end >> local/own; exit' INT; echo %s | tee -a local/own >> ../alloc/data/shared; while sleep 0.05; do :; done`, name),
		}
	}
	a.submit(version("one"))
	a.awaitFile(a.await("app", "running", 1)[0], "alloc/data/shared", "one\n")
	a.submit(version("two"))
	a.await("app", "complete", 1)
	next := a.await("app", "running", 1)[0]
	a.awaitFile(next, "alloc/data/shared", "one\ntwo\n")
	a.awaitFile(next, "t/local/own", "one\nend\ntwo\n")
}

func TestConfinedTasksReadTheirFiles(t *testing.T) {
	testenv.Program(t, "runc")
	if !isolated(t) {
		return
	}
	a := newAgent(localhost(t), "-dev")
	a.withDocker("")
	a.start()
	a.berth("var", "put", "nomad/jobs/app", "word=one")
	const script = `echo $(cat /secrets/word /alloc/$NOMAD_TASK_NAME.in) $(cut -c1-3 /secrets/nomad_token) >> /alloc/$NOMAD_TASK_NAME; exec sleep 600`
	files := "identity { file = true }\n" +
		templateBlock("${NOMAD_SECRETS_DIR}/word", `{{ with nomadVar "nomad/jobs/app" }}{{ .word }} {{ end }}`, `perms = "0400"`) +
		templateBlock("${NOMAD_ALLOC_DIR}/${NOMAD_TASK_NAME}.in", `{{ env "NOMAD_TASK_DIR" }} [{{ env "HOME" }}]`, "")
	container := strings.Replace(containerTask("docker", dockertest.Image, script, ""), "config {", "user = \"1000\"\n"+files+"config {", 1)
	a.submit(job{name: "app", group: container + strings.Replace(shellTask("exec", script, files), "raw_exec", "exec", 1)})
	alloc := a.await("app", "running", 1)[0]
	seen := ""
	for _, word := range []string{"one", "two"} {
		a.berth("var", "put", "-force", "nomad/jobs/app", "word="+word)
		seen += word + " /local [] eyJ\n"
		a.awaitFile(alloc, "alloc/docker", seen)
		a.awaitFile(alloc, "alloc/exec", seen)
	}
}
