package e2e

import (
	"errors"
	"fmt"
	"io/fs"
	"net/http"
	"net/netip"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"syscall"
	"testing"

	"github.com/hashicorp/nomad/api"
	"github.com/shoenig/test/must"

	"github.com/berth-scheduler/berth/internal/server/state/recording"
	"github.com/berth-scheduler/berth/internal/testenv"
)

// agent is a Berth agent with a directory of its own, which has the
// configuration in conf, networks in cni, extra plugins in plugins, and data.
type agent struct {
	*host
	binary  string // of the agent; its commands are always today's
	process *process
	dir     string
	flags   []string
	api     *api.Client
	cluster *cluster // nil for an agent on its own
}

// devAgent starts `berth agent -dev` in the test's own namespace.
func devAgent(t *testing.T) *agent { return newAgent(localhost(t), "-dev").start() }

// lastingAgent starts a server and client whose tasks outlive them.
func lastingAgent(t *testing.T) *agent {
	return newAgent(localhost(t), "-server", "-client", "-network-interface", "lo").start()
}

func newAgent(h *host, flags ...string) *agent {
	a := &agent{host: h, binary: program("berth"), dir: h.t.TempDir()}
	unmountSecretsAtEnd(h.t, a.dir)
	recording.KeepServerLog(h.t, a.path("data", "server"))
	for _, dir := range []string{"conf", "cni", "plugins"} {
		must.NoError(h.t, os.Mkdir(a.path(dir), 0o755))
	}
	a.flags = append([]string{"agent", "-config", a.path("conf")}, flags...)
	a.configure("base", fmt.Sprintf(`data_dir = %q
		client {
		  cni_config_dir    = %q
		  cni_path          = %q
		  cpu_total_compute = 10000
		  memory_total_mb   = 10000
		}
		plugin "raw_exec" { config { enabled = true } }`,
		a.path("data"), a.path("cni"), a.path("plugins")+":"+testenv.CNIPlugins(h.t)))
	var err error
	a.api, err = api.NewClient(&api.Config{Address: "http://" + h.address + ":4646"})
	must.NoError(h.t, err)
	return a
}

func (a *agent) path(parts ...string) string {
	return filepath.Join(append([]string{a.dir}, parts...)...)
}

func (a *agent) configure(name, text string) { writeFile(a.t, a.path("conf", name+".hcl"), text) }

// start starts the agent, or starts it again, and waits until it can take work.
func (a *agent) start() *agent {
	a.t.Helper()
	a.launch()
	a.awaitReady()
	return a
}

// launch is start without the wait.
func (a *agent) launch() {
	a.t.Helper()
	started := a.spawn(a.binary, a.flags...)
	a.process = started
	// Registered after spawn's own clean-up, this runs before the process is killed.
	a.t.Cleanup(func() {
		if a.cluster != nil {
			a.cluster.tidy()
		} else if started.running() {
			a.stopEveryJob()
			must.Zero(a.t, started.end(syscall.SIGTERM))
		}
	})
}

func (a *agent) awaitReady() {
	a.t.Helper()
	eventually(a.t, func() error {
		must.True(a.t, a.process.running(), must.Sprint("the agent ended"))
		return a.ready()
	})
}

// kill ends the agent as a crash would. Its tasks keep running.
func (a *agent) kill() { a.process.end(syscall.SIGKILL) }

func (a *agent) ready() error {
	if leader, err := a.api.Status().Leader(); err != nil || leader == "" {
		return errors.Join(errors.New("the agent knows no leader"), err)
	}
	nodes, _, err := a.api.Nodes().List(&api.QueryOptions{AllowStale: true})
	if denied, ok := errors.AsType[api.UnexpectedResponseError](err); ok && denied.StatusCode() == http.StatusForbidden {
		return nil // without a token, no more can be known
	} else if err != nil {
		return err
	}
	banner := regexp.MustCompile(`(?s)==> Berth.*Data`).FindString(a.process.output())
	if banner == "" {
		return errors.New("there is no banner")
	}
	for _, node := range nodes {
		if strings.Contains(banner, node.ID) && node.Status == api.NodeStatusReady {
			return nil
		}
	}
	if strings.Contains(banner, "Client") {
		return errors.New("the agent's node is not ready")
	}
	return nil
}

// stopEveryJob leaves no task behind the test.
func (a *agent) stopEveryJob() {
	if !strings.Contains(a.process.output(), "Client ") {
		return
	}
	jobs, _, err := a.api.Jobs().List(nil)
	must.NoError(a.t, err)
	for _, job := range jobs {
		a.stop(job.ID)
	}
	a.awaitNothingLeft()
}

// berth runs a command that must succeed.
func (a *agent) berth(args ...string) string {
	a.t.Helper()
	return a.succeed(program("berth"), args...)
}

// shows waits until a command prints want, whatever its exit code.
func (a *agent) shows(want string, args ...string) {
	a.t.Helper()
	eventuallyShows(a.t, want, func() string {
		output, _ := a.try(program("berth"), args...)
		return output
	})
}

// addNetwork defines cni/<name> as a bridge, followed by any further plugins.
func (a *agent) addNetwork(name, subnet string, further ...string) string {
	plugins := append([]string{fmt.Sprintf(`{"type": "bridge", "bridge": "br-%s", "isGateway": true, "ipMasq": true,
		"ipam": {"type": "host-local", "ranges": [[{"subnet": %q}]]}}`, name, subnet)}, further...)
	return writeFile(a.t, a.path("cni", name+".conflist"),
		fmt.Sprintf(`{"cniVersion": "1.0.0", "name": %q, "plugins": [%s]}`, name, strings.Join(plugins, ",")))
}

// awaitNetwork waits until the servers know of a network.
func (a *agent) awaitNetwork(name string) {
	a.t.Helper()
	a.shows("cni/"+name, "node", "status", "-self")
}

// allocationRule matches the firewall rules that belong to one allocation.
var allocationRule = regexp.MustCompile(`CNI-(DN-)?[0-9a-f]{20}|[sd] (10|172)\.[0-9.]+/32|--to-destination`)

// holdings lists the leases, namespaces, links and rules that allocations have on the host.
func (a *agent) holdings() (found []string) {
	a.t.Helper()
	for _, root := range []string{"/var/lib/cni", a.dir} {
		_ = filepath.WalkDir(root, func(path string, _ fs.DirEntry, _ error) error { // files come and go
			if _, err := netip.ParseAddr(filepath.Base(path)); err == nil {
				found = append(found, "lease "+path)
			}
			return nil
		})
	}
	mounts, err := os.ReadFile("/proc/self/mounts")
	must.NoError(a.t, err)
	for line := range strings.Lines(string(mounts)) {
		if strings.HasPrefix(line, "nsfs ") && strings.Contains(line, a.dir) {
			found = append(found, "namespace "+line)
		}
	}
	for line := range strings.Lines(a.succeed("ip", "-o", "link", "show", "type", "veth")) {
		if strings.Contains(line, ": veth") {
			found = append(found, "link "+line)
		}
	}
	for line := range strings.Lines(a.succeed("iptables-save")) {
		if allocationRule.MatchString(line) {
			found = append(found, "rule "+line)
		}
	}
	for _, mapping := range a.mappings() {
		found = append(found, "rule "+strings.Join(mapping, " "))
	}
	return found
}

var mappingElement = regexp.MustCompile(`(tcp|udp) \. (\d+) comment "[^"]*" : (\S+) \. \d+`)

// mappings returns the protocol, the host port and the allocation's address of each port in Berth's tables.
func (a *agent) mappings() (found [][]string) {
	for _, match := range mappingElement.FindAllStringSubmatch(a.succeed("nft", "list", "ruleset", "inet"), -1) {
		found = append(found, match[1:])
	}
	return found
}

func (a *agent) awaitNothingLeft() {
	a.t.Helper()
	eventually(a.t, func() error {
		if left := a.holdings(); len(left) > 0 {
			return fmt.Errorf("left on the host:\n%s", strings.Join(left, "\n"))
		}
		return nil
	})
}
