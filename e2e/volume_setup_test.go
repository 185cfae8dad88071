package e2e

import (
	"cmp"
	"context"
	"fmt"
	"net"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"

	"github.com/hashicorp/nomad/api"
	"github.com/shoenig/test/must"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/emptypb"
)

// storage is a cluster whose clients each run the example CSI plugin, as "dirs", on one shared root:
//
//	s := newStorage(t, 1, "a", "b").start()
//	defer s.finish()
type storage struct {
	*cluster
	root    string
	plugins []*plugin // by client

	mu    sync.Mutex
	calls []string // as "client1 NodeStageVolume OK", once answered
	hooks map[string]func(forward func() error) error
}

// plugin is the example plugin behind a proxy, which records its calls and lets a test interfere.
type plugin struct {
	*agent
	name, socket string
}

// newStorage makes a client in each of the zones.
func newStorage(t *testing.T, servers int, zones ...string) *storage {
	s := &storage{cluster: newCluster(t, servers, len(zones)), root: t.TempDir(), hooks: map[string]func(func() error) error{}}
	for i, client := range s.clients {
		p := &plugin{agent: client, name: fmt.Sprint("client", i+1), socket: fmt.Sprintf("/run/csi%d.sock", i+1)}
		started := client.spawn(program("csi-plugin"), "-endpoint", "unix://"+p.socket+".real", "-root", s.root, "-node", p.name, "-zone", zones[i])
		eventuallyShows(t, "Listening", started.output)
		s.serveProxy(p)
		p.plugIn(`refresh_period = "1h"`)
		s.plugins = append(s.plugins, p)
	}
	return s
}

func (p *plugin) plugIn(settings string) {
	p.configure("csi", fmt.Sprintf("client {\ncsi_plugin \"dirs\" {\nendpoint = %q\n%s\n}\n}", "unix://"+p.socket, settings))
}

func (s *storage) serveProxy(p *plugin) {
	behind, err := grpc.NewClient("unix://"+p.socket+".real", grpc.WithTransportCredentials(insecure.NewCredentials()))
	must.NoError(s.t, err)
	listener, err := net.Listen("unix", p.socket)
	must.NoError(s.t, err)
	proxy := grpc.NewServer(grpc.UnknownServiceHandler(func(_ any, stream grpc.ServerStream) error {
		method, _ := grpc.MethodFromServerStream(stream)
		var request, answer emptypb.Empty // which keep the fields that they do not know
		if err := stream.RecvMsg(&request); err != nil {
			return err
		}
		// Like a cloud, it carries on when its caller has left.
		if err := s.pass(p, path.Base(method), func() error { return behind.Invoke(context.Background(), method, &request, &answer) }); err != nil {
			return err
		}
		return stream.SendMsg(&answer)
	}))
	go func() { _ = proxy.Serve(listener) }()
	s.t.Cleanup(func() {
		proxy.Stop()
		behind.Close()
	})
}

func (s *storage) pass(p *plugin, method string, forward func() error) (err error) {
	s.mu.Lock()
	hook := s.hooks[method]
	s.mu.Unlock()
	if hook != nil {
		err = hook(forward)
	} else {
		err = forward()
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.calls = append(s.calls, fmt.Sprint(p.name, " ", method, " ", status.Code(err)))
	return err
}

// intercept has hook handle a method of every plugin. Nil puts an end to that.
func (s *storage) intercept(method string, hook func(forward func() error) error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.hooks[method] = hook
}

// answered returns the calls that contain a text, oldest first.
func (s *storage) answered(text string) []string {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.DeleteFunc(slices.Clone(s.calls), func(call string) bool { return !strings.Contains(call, text) })
}

// mountCalls returns the calls that attach, stage and publish, or undo that, without their plugins' names.
func (s *storage) mountCalls() (calls []string) {
	for _, call := range s.answered("Volume ") {
		_, call, _ = strings.Cut(call, " ")
		if strings.Contains(call, "ublish") || strings.Contains(call, "tage") {
			calls = append(calls, call)
		}
	}
	return calls
}

func (s *storage) start() *storage {
	s.t.Helper()
	s.cluster.start()
	s.servers[0].shows(fmt.Sprintf("Nodes Healthy       = %d/%[1]d", len(s.clients)), "plugin", "status", "dirs")
	return s
}

// finish stops every job, and checks that nothing stays mounted or attached.
func (s *storage) finish() {
	s.t.Helper()
	s.mu.Lock()
	clear(s.hooks)
	s.mu.Unlock()
	s.cluster.start()
	s.purgeJobs()
	s.awaitUnused()
}

func (s *storage) awaitUnused() {
	s.t.Helper()
	eventually(s.t, func() error {
		left, _ := filepath.Glob(filepath.Join(s.root, "nodes", "*", "attached", "dir-*"))
		for _, client := range s.clients {
			files, _ := filepath.Glob(client.path("data", "client", "csi", "mounts", "*", "*", "*"))
			records, _ := filepath.Glob(client.path("data", "client", "csi", "records", "*"))
			left = slices.Concat(left, files, records)
		}
		volumes, _, err := s.leader().api.CSIVolumes().List(nil)
		for _, volume := range volumes {
			if volume.CurrentReaders+volume.CurrentWriters > 0 {
				left = append(left, "a claim on "+volume.ID)
			}
		}
		if len(left) > 0 {
			return fmt.Errorf("left of the volumes:\n%s", strings.Join(left, "\n"))
		}
		return err
	})
}

// mounts returns where a client has CSI volumes mounted, in the order of their mounting.
func (a *agent) mounts() (points []string) {
	listing, err := os.ReadFile("/proc/self/mounts")
	must.NoError(a.t, err)
	for line := range strings.Lines(string(listing)) {
		if point := strings.Fields(line)[1]; strings.HasPrefix(point, a.path("data", "client", "csi")) {
			points = append(points, point)
		}
	}
	return points
}

func (s *storage) nodeFile(p *plugin, parts ...string) string {
	return filepath.Join(s.root, "nodes", p.name, filepath.Join(parts...))
}

func (s *storage) setLimit(p *plugin, limit string) { writeFile(s.t, s.nodeFile(p, "limit"), limit) }

// limitOf returns a node's limit as the servers know it.
func (s *storage) limitOf(p *plugin) string {
	node, _, err := s.leader().api.Nodes().Info(p.nodeID(), nil)
	must.NoError(s.t, err)
	return fmt.Sprint("limit ", node.CSINodePlugins["dirs"].NodeInfo.MaxVolumes, ".")
}

func (s *storage) pluginOf(alloc *api.Allocation) *plugin {
	return s.plugins[slices.Index(s.clients, s.clientOf(alloc))]
}

// powerOff ends a client with its tasks and its mounts.
func (s *storage) powerOff(p *plugin, allocs ...*api.Allocation) {
	p.kill()
	processes, _ := filepath.Glob("/proc/[0-9]*/environ")
	for _, file := range processes {
		environment, _ := os.ReadFile(file) // processes come and go
		var pid int
		for _, alloc := range allocs {
			if _, err := fmt.Sscanf(file, "/proc/%d/", &pid); err == nil && strings.Contains(string(environment), "NOMAD_ALLOC_ID="+alloc.ID) {
				_ = syscall.Kill(pid, syscall.SIGKILL)
			}
		}
	}
	for _, point := range slices.Backward(p.mounts()) {
		localhost(s.t).succeed("umount", "--lazy", point)
	}
}

// dropAttachments does what a cloud does when a machine is terminated.
func (s *storage) dropAttachments(p *plugin) {
	attached, _ := filepath.Glob(s.nodeFile(p, "attached", "*"))
	must.SliceNotEmpty(s.t, attached)
	for _, file := range attached {
		must.NoError(s.t, os.Remove(file))
	}
}

const soleWriter = "single-node-writer"

func (a *agent) volumeFile(id, accessMode, more string) string {
	return writeFile(a.t, a.path("volume.hcl"), fmt.Sprintf(`id = %q
		type      = "csi"
		plugin_id = "dirs"
		capability {
		  access_mode     = %q
		  attachment_mode = "file-system"
		}
		%s`, id, accessMode, more))
}

// create makes single-writer volumes in a zone.
func (s *storage) create(zone string, ids ...string) {
	s.t.Helper()
	server := s.leader()
	for _, id := range ids {
		server.berth("volume", "create", server.volumeFile(id, soleWriter, fmt.Sprintf("zones = [%q]", zone)))
	}
}

// journal returns what the tasks of a writer have written to a volume.
func (s *storage) journal(id string) string {
	volume, _, err := s.leader().api.CSIVolumes().Info(id, nil)
	must.NoError(s.t, err)
	text, _ := os.ReadFile(filepath.Join(s.root, "volumes", volume.ExternalID, "data", "journal"))
	return string(text)
}

func csiVolume(name, source, accessMode, more string) string {
	return fmt.Sprintf(`volume %q {
	  type            = "csi"
	  source          = %q
	  access_mode     = %q
	  attachment_mode = "file-system"
	  %s
	}
	`, name, source, accessMode, more)
}

// holding is a job that claims single-writer volumes, and shows them to no task.
func holding(name string, ids ...string) job {
	j := job{name: name}
	for _, id := range ids {
		j.group += csiVolume(id, id, soleWriter, "")
	}
	return j
}

const (
	dataMount = "volume_mount {\nvolume = \"data\"\ndestination = \"/data\"\n}"
	// writeJournal adds the allocation's ID to a file on the volume, and prints the whole.
	writeJournal = "echo $NOMAD_ALLOC_ID >>/data/journal; cat /data/journal; exec sleep 600"
)

// submitWriter runs a job whose task has dataMount and, unless it has a script, does writeJournal.
func (a *agent) submitWriter(j job) {
	a.t.Helper()
	j.script = cmp.Or(j.script, writeJournal)
	text := strings.Replace(j.String(), `"raw_exec"`, "\"exec\"\nkill_signal = \"SIGKILL\"\n"+dataMount, 1)
	a.berth("job", "run", "-detach", writeFile(a.t, a.path(j.name+".nomad.hcl"), text))
}

// awaitReplacement waits until the one allocation of a job that runs is not old.
func (a *agent) awaitReplacement(old *api.Allocation) (next *api.Allocation) {
	a.t.Helper()
	eventually(a.t, func() (err error) {
		for _, alloc := range a.allocs(old.JobID) {
			if alloc.Name == old.Name && alloc.CreateIndex > old.CreateIndex && alloc.ClientStatus == "running" {
				next, _, err = a.api.Allocations().Info(alloc.ID, nil)
				return err
			}
		}
		return fmt.Errorf("nothing runs in place of %s", old.Name)
	})
	return next
}
