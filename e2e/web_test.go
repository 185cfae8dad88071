package e2e

import (
	"encoding/json"
	"fmt"
	"strings"
	"syscall"
	"testing"

	"github.com/chromedp/cdproto/emulation"
	"github.com/chromedp/chromedp"
	"github.com/hashicorp/nomad/api"
	"github.com/shoenig/test/must"

	"github.com/berth-scheduler/berth/internal/ops/simnode"
	"github.com/berth-scheduler/berth/internal/testenv"
	structs "github.com/berth-scheduler/berth/nomad-structs"
)

const (
	onRealNode = `constraint {
	  attribute = "${meta.simulated}"
	  operator  = "is_not_set"
	}
	`
	markup = `<img/src="x"/onerror=alert(1)>&amp;`
)

// TestWebPages takes its steps in one browser, since starting one costs more than all of them.
func TestWebPages(t *testing.T) {
	testenv.Program(t, "chromium")
	if !isolated(t) {
		return
	}
	a := newAgent(localhost(t), "-dev")
	a.enableACLs()
	a.addNetwork("small", "10.70.0.0/29")
	a.addPooledNetwork()
	writeFile(t, a.path("cni", "torn.conflist"), `{"name": `)
	a.start()
	root, _, err := a.api.ACLTokens().Bootstrap(nil)
	must.NoError(t, err)
	a.api.SetSecretID(root.SecretID)
	a.env = []string{"NOMAD_TOKEN=" + root.SecretID}
	a.awaitNetwork("small")
	simulateZones(a)

	b := newBrowser(t)
	webAsksForAToken(b, root.SecretID)
	webListsNodes(b)
	webShowsMarkupAsText(a, b)
	webExplainsAWaitAndSeesItEnd(a, b)
	webShowsVolumes(a, b)
	webShowsANode(b)
	webFollowsTheTheme(b)
	webShowsOnlyWhatATokenMayRead(a, b)

	a.stopEveryJob()
	must.Zero(t, a.process.end(syscall.SIGTERM))
	b.shows("#connection", "Not live")
}

// simulateZones adds 15 nodes in each of two zones, with ENIs, slots and a CSI plugin.
func simulateZones(a *agent) {
	var lines strings.Builder
	for i, node := range simnode.Generate(30) {
		node.Zone, node.AttachmentSlots = []string{"east", "west"}[i/15], new(int64(4))
		node.NodeResources.Cpu.ReservableCpuCores = structs.CoreSet{0, 1}
		node.ENI = &structs.NodeENI{Way: structs.ENIDevice, Limit: 3, Managed: true}
		node.CSIPlugins = []structs.NodeCSIPlugin{{ID: "disks", Node: &structs.CSINodeService{NodeID: node.Name}}}
		must.NoError(a.t, json.NewEncoder(&lines).Encode(node))
	}
	fleet := a.spawn(program("berth"), "node", "simulate", "-nodes", writeFile(a.t, a.path("nodes.jsonl"), lines.String()))
	eventuallyShows(a.t, "Nodes ready", fleet.output)
}

func (b *browser) enterToken(secret string) {
	b.t.Helper()
	b.press("#token", "oken")
	b.keys(secret + "\r")
}

func webAsksForAToken(b *browser, secret string) {
	b.open("/")
	b.shows("main", "Permission denied", "you have entered no token")
	must.Eq(b.t, "/ui/", b.eval("location.pathname"))
	b.enterToken("wrong")
	b.shows("dialog", "Enter the Secret ID of a valid token")
	b.keys(secret + "\r")
	b.shows("main", "31 nodes")

	b.open("/ui")
	b.shows("#token", "Bootstrap Token")
	elsewhere := b.eval("[location, document.cookie, JSON.stringify(localStorage), performance.getEntries().map(e => e.name)]")
	must.StrNotContains(b.t, elsewhere, secret)
}

func webListsNodes(b *browser) {
	b.shows("#zones", "east 15 of 15 0 / 300 GHz 0% 0 / 480 GiB 0% 0 / 2.9 TiB 0% 0 / 30 0% – 0 / 45 0% 0 / 60 0%")
	b.shows("#nodes", "1–25 of 31")
	b.press("#nodes button", "Next")
	b.shows("#nodes", "26–31 of 31", "sim-00029")
	must.Eq(b.t, "Next solid", b.eval("document.activeElement.innerText + ' ' + getComputedStyle(document.activeElement).outlineStyle"))
	b.search("sim-00007")
	b.shows("#nodes", "Attach slots Bandwidth sim-00007 east ready")
	must.Eq(b.t, "sim-00007", b.eval("document.activeElement.value"))
}

func webShowsMarkupAsText(a *agent, b *browser) {
	b.press("nav a", "Jobs")
	b.shows("main", "There are no jobs yet")
	signal := a.path("go-on")
	hostile := job{name: markup, group: onRealNode + onNetwork("cni/small"), script: fmt.Sprintf(
		`echo '<script>alert(2)</script>'; echo '<b>oops</b>' >&2; until [ -e %s ]; do sleep 0.1; done; echo later; exec sleep 600`, signal)}
	a.berth("job", "run", "-detach", writeFile(a.t, a.path("markup.nomad.hcl"), hostile.String()))
	b.shows("#jobs", markup)
	b.search("absent")
	b.shows("#jobs", "No job matches")
	b.keys(strings.Repeat("\b", len("absent")) + markup)
	eventuallyShows(b.t, markup, func() string { return b.eval("new URLSearchParams(location.search).get('search')") })
	b.press("#jobs a", markup)
	b.shows("h1", markup)
	b.shows("#groups", "1 / 1 healthy", "successful")
	b.shows("#allocations", markup+".g[0]", "running", "10.70.0.2")
	b.shows("#events", "Started")
	b.shows("#log", "<script>alert(2)</script>")
	writeFile(a.t, signal, "")
	b.shows("#log", "</script> later")
	b.focus("#log select", "stderr")
	b.keys("stde")
	b.shows("#log", "<b>oops</b>")
	must.Eq(b.t, "0", b.eval("document.querySelectorAll('main img, main script, #log b').length"))

	b.open("/ui/allocations/" + a.allocs(markup)[0].ID)
	b.shows("h1", markup)
}

func webExplainsAWaitAndSeesItEnd(a *agent, b *browser) {
	a.applyPools(pool{name: "backend", addresses: "10.60.0.1-10.60.0.2"})
	a.submit(job{name: "db", count: 3, group: onBackend("")})
	a.await("db", "running", 2)
	b.press("nav a", "Cluster")
	b.shows("#scarcest li", "Addresses pool backend 2 / 2 100% None left")
	b.press("#scarcest a", "backend")
	b.shows("#waiting", "PoolExhausted 1 replica in 1 group")
	b.shows("#pool-holders", "10.60.0.1 held db", "10.60.0.2 held db")
	b.press("#waiting a", "db")
	b.shows("#waiting-0", "Why 1 replica of g waits", "31 All nodes 1 NetworkNotFound rules out 30 nodes", "0 PoolExhausted rules out 1 node", "Remedy")

	a.applyPools(pool{name: "backend", addresses: "10.60.0.1-10.60.0.3"})
	b.shows("#allocations", "10.60.0.3")
	b.shows("#groups", "3 / 3 healthy")
	must.StrNotContains(b.t, b.text("main"), "PoolExhausted")
}

func webShowsVolumes(a *agent, b *browser) {
	b.press("nav a", "Pools and volumes")
	b.shows("#waiting", "Nothing waits")
	_, err := a.api.CSIVolumes().Register(&api.CSIVolume{
		ID: "data", Name: "data", ExternalID: "vol-1", PluginID: "disks",
		RequestedCapabilities: []*api.CSIVolumeCapability{{AccessMode: "single-node-writer", AttachmentMode: "file-system"}},
	}, nil)
	must.NoError(a.t, err)
	b.press("#volumes a", "data")
	b.shows("#volume-holders", "No allocation holds")
	const claim = `volume "v" {
	  type            = "csi"
	  source          = "data"
	  access_mode     = "single-node-writer"
	  attachment_mode = "file-system"
	}`
	a.submit(job{name: "first", group: claim})
	b.shows("#volume-holders", "first.g[0] attached sim-")
	a.submit(job{name: "second", group: claim})
	b.shows("#waiting", "VolumeInUse second")
}

func webShowsANode(b *browser) {
	b.press("nav a", "Cluster")
	b.shows("#nodes", "1 fault")
	b.press("#nodes a", "")
	b.shows("#faults", "torn.conflist")
	b.shows("#networks", "cni/small ready 1 / 5 20%", "cni/backend ready 3 from backend")
	b.shows("#allocations", "db.g[2]")
}

func webFollowsTheTheme(b *browser) {
	background := func(system string) string {
		_, err := chromedp.Call(b.tab, emulation.SetEmulatedMedia,
			emulation.SetEmulatedMediaParams{Features: []*emulation.MediaFeature{{Name: "prefers-color-scheme", Value: system}}})
		must.NoError(b.t, err)
		return b.eval("getComputedStyle(document.body).backgroundColor")
	}
	light := background("light")
	must.NotEq(b.t, light, background("dark"))
	b.press("#theme", "auto")
	must.Eq(b.t, light, background("dark"))
}

func webShowsOnlyWhatATokenMayRead(a *agent, b *browser) {
	_, err := a.api.ACLPolicies().Upsert(&api.ACLPolicy{Name: "jobs", Rules: `namespace "default" { policy = "read" }`}, nil)
	must.NoError(a.t, err)
	token, _, err := a.api.ACLTokens().Create(&api.ACLToken{Name: "reader", Type: "client", Policies: []string{"jobs"}}, nil)
	must.NoError(a.t, err)
	b.enterToken(token.SecretID)
	b.shows("main", "Permission denied", `node { policy = "read" }`)
	b.open("/ui/jobs/db@default")
	b.shows("#allocations", "db.g[0]")
	b.shows("#log", "Permission denied", "read-logs")

	b.press("#token", "reader")
	b.press("dialog button", "Forget token")
	b.shows("main", "you have entered no token")
	must.StrNotContains(b.t, b.text("main"), "db.g[0]")
}

func TestWebPagesCanBeTurnedOff(t *testing.T) {
	if !isolated(t) {
		return
	}
	a := newAgent(localhost(t), "-dev")
	a.configure("ui", "ui { enabled = false }")
	a.start()
	answers(t, "127.0.0.1:4646/ui/", "has no route /ui/")
}
