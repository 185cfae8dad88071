package e2e

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"syscall"
	"testing"

	"github.com/shoenig/test/must"
)

// site is the machines that docs/production.md speaks of.
type site struct {
	t           *testing.T
	workstation *machine
	servers     []*machine
	client      *machine
}

// machine is a host that also has a home directory, /etc and /var/lib of its own.
type machine struct {
	*host
	dir   string
	agent *process
}

// copyToMachine stands in for scp, since the machines run no SSH server.
const copyToMachine = `#!/bin/bash
target=${!#}; target=${target#root@}
cp "${@:1:$#-1}" "$(dirname "$0")/${target%:}/home/"`

func newSite(t *testing.T) *site {
	root := t.TempDir()
	writeFile(t, filepath.Join(root, "scp"), copyToMachine)
	newMachine := func(n int) *machine {
		m := &machine{host: newHost(t, n)}
		m.dir = filepath.Join(root, m.address)
		for _, dir := range []string{"home", "etc", "lib"} {
			must.NoError(t, os.MkdirAll(m.path(dir), 0o755))
		}
		m.succeed("sh", "-c", `cp /etc/passwd /etc/group "$0"; [ ! -d /etc/alternatives ] || cp -a /etc/alternatives "$0"`, m.path("etc"))
		m.env = []string{"PATH=" + root + ":" + program("") + ":" + os.Getenv("PATH"), "DOCKER_HOST="}
		m.wrapper = append(m.wrapper, "unshare", "--mount", "--uts", "sh", "-ec", `mount --bind "$0/etc" /etc
			mount --bind "$0/lib" /var/lib
			echo "${0##*/}" >/proc/sys/kernel/hostname
			cd "$0/home"
			exec "$@"`, m.dir)
		return m
	}
	return &site{t: t, workstation: newMachine(1), servers: []*machine{newMachine(10), newMachine(11), newMachine(12)}, client: newMachine(20)}
}

func (m *machine) path(parts ...string) string {
	return filepath.Join(append([]string{m.dir}, parts...)...)
}

// sh runs a script that must succeed. Its exported variables last, as in one terminal.
func (m *machine) sh(script string) string {
	m.t.Helper()
	return m.succeed("bash", "-ec", fmt.Sprintf("[ ! -e %[1]q ] || . %[1]q\n%s\nexport -p | grep BERTH_ >%[1]q || true", m.path("variables"), script))
}

// fails runs a command that must end with an error.
func (m *machine) fails(command string) string {
	m.t.Helper()
	return m.sh("if " + command + "; then exit 1; fi")
}

var (
	codeBlock      = regexp.MustCompile("(?ms)^```(\\w*)\n(.*?)^```$")
	serviceCommand = regexp.MustCompile(`ExecStart=/usr/bin/(.*)`)
)

// follow carries out the code blocks of one section of a page, each where its step's heading says.
func (s *site) follow(page, section string) {
	text, err := os.ReadFile(page)
	must.NoError(s.t, err)
	_, steps, found := strings.Cut(string(text), "\n## "+section+"\n")
	must.True(s.t, found)
	steps, _, _ = strings.Cut(steps, "\n## ")
	places := map[string][]*machine{"On your workstation": {s.workstation}, "On each server": s.servers, "On each client": {s.client}}
	for _, step := range strings.Split(steps, "\n### ")[1:] {
		place := regexp.MustCompile(`On [a-z ]+`).FindString(step)
		must.MapContainsKey(s.t, places, place)
		for _, m := range places[place] {
			for _, block := range codeBlock.FindAllStringSubmatch(step, -1) {
				s.carryOut(m, block[1], block[2])
			}
		}
	}
}

func (s *site) carryOut(m *machine, language, code string) {
	switch script, startsService := strings.CutSuffix(code, "systemctl enable --now berth\n"); {
	case language == "hcl" || language == "yaml": // its first line names the file
		path, _, _ := strings.Cut(strings.TrimPrefix(code, "# "), "\n")
		m.succeed("sh", "-c", `printf %s "$1" >"$0"`, path, code)
	case language == "sh" && startsService: // the machines have no systemd
		m.sh(script)
		unit, err := os.ReadFile("../packaging/berth.service")
		must.NoError(s.t, err)
		m.agent = m.spawn("sh", "-c", "exec "+string(serviceCommand.FindSubmatch(unit)[1]))
		eventuallyShows(s.t, "==> Berth", m.agent.output)
		if m == s.client {
			eventuallyShows(s.t, "node registered", m.agent.output)
			s.t.Cleanup(s.stopTasks)
		}
	case language == "sh":
		m.sh(code)
	default:
		s.t.Fatalf("cannot carry out a block in %q", language)
	}
}

// stopTasks leaves no process behind the test.
func (s *site) stopTasks() {
	s.workstation.sh(`if berth job status hello; then berth job stop -detach hello; fi`)
	eventually(s.t, func() error {
		if left, _ := filepath.Glob(s.client.path("lib", "berth", "alloc", "*", "hello", "secrets", "*")); len(left) > 0 {
			return fmt.Errorf("a task has not ended: %v", left)
		}
		return nil
	})
	must.Zero(s.t, s.client.agent.end(syscall.SIGTERM))
}
