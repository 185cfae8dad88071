package e2e

import (
	"errors"
	"fmt"
	"io/fs"
	"net/netip"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/hashicorp/nomad/api"
	"github.com/shoenig/test/must"
)

// The audit describes what a client holds twice, in the same words: once from
// the servers' state, and once from the kernel and the plugins' files.

var (
	anyID       = regexp.MustCompile(`[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}`)
	ruleAddress = regexp.MustCompile(`-[sd] ((?:10\.88|172)\.[0-9.]+)/32`)
	ruleChain   = regexp.MustCompile(`(?m)^:CNI-(DN-)?[0-9a-f]{20}`)
)

// holder is an allocation with what Berth adds to Nomad's.
type holder struct {
	api.Allocation
	Released bool
}

// holders returns the allocations that the state says hold something on a client.
func (c *chaos) holders(client *agent) ([]holder, error) {
	var allocs []holder
	_, err := c.leader().api.Raw().Query("/v1/node/"+client.nodeID()+"/allocations", &allocs, nil)
	return slices.DeleteFunc(allocs, func(alloc holder) bool { return alloc.Released }), err
}

// booked takes from found only which allocations still have their plugin's NAT rules.
// After a flush Berth's table does the work of these, which awaitAnswers checks.
func (c *chaos) booked(client *agent, found []string) (items []string, err error) {
	allocs, err := c.holders(client)
	if err != nil {
		return nil, err
	}
	add := func(words ...string) { items = append(items, strings.Join(words, " ")) }
	for _, alloc := range allocs {
		if alloc.ClientStatus != api.AllocClientStatusRunning || alloc.DesiredStatus != api.AllocDesiredStatusRun {
			return nil, fmt.Errorf("%s (%s) is %s, desired %s, and not released", alloc.ID, alloc.Name, alloc.ClientStatus, alloc.DesiredStatus)
		}
		add("task", alloc.ID)
		add("secrets", alloc.ID)
		group := alloc.GetTaskGroup()
		for _, request := range group.Volumes {
			volume, _, err := c.leader().api.CSIVolumes().Info(request.Source, nil)
			if err != nil {
				return nil, err
			}
			add("attachment", volume.ExternalID)
			add("staging")
			add("mount", alloc.ID)
		}
		if len(group.Networks) == 0 {
			continue
		}
		if alloc.NetworkStatus == nil {
			return nil, fmt.Errorf("%s runs without an address", alloc.ID)
		}
		address := alloc.NetworkStatus.Address
		add("namespace", alloc.ID, address)
		if group.Networks[0].Mode == "cni/backend" {
			continue
		}
		add("link")
		add("lease", address, alloc.ID)
		if group.Networks[0].Mode == "cni/leased" && slices.Contains(found, "rules for "+address) {
			add("rules for", address)
			add("chain")
		}
		for _, port := range alloc.AllocatedResources.Shared.Ports {
			add("mapping", fmt.Sprint(port.Value), address)
		}
	}
	return items, nil
}

func (c *chaos) found(p *plugin) (items []string) {
	add := func(words ...string) { items = append(items, strings.Join(words, " ")) }
	for _, id := range p.tasks() {
		add("task", id)
	}
	attached, _ := filepath.Glob(c.nodeFile(p, "attached", "*")) // the pattern is valid
	for _, path := range attached {
		add("attachment", filepath.Base(path))
	}
	_ = filepath.WalkDir(p.dir, func(path string, _ fs.DirEntry, _ error) error { // files come and go
		if _, err := netip.ParseAddr(filepath.Base(path)); err == nil {
			lease, _ := os.ReadFile(path)
			add("lease", filepath.Base(path), anyID.FindString(string(lease)))
		}
		return nil
	})
	for range strings.Count(p.succeed("ip", "-o", "link", "show", "type", "veth"), "\n") - 2 { // but the host's own
		add("link")
	}
	return slices.Concat(items, p.foundMounts(), p.foundRules())
}

func (a *agent) foundMounts() (items []string) {
	mounts, err := os.ReadFile("/proc/self/mounts")
	must.NoError(a.t, err)
	for line := range strings.Lines(string(mounts)) {
		source, point := strings.Fields(line)[0], strings.Fields(line)[1]
		switch id := anyID.FindString(point); {
		case !strings.HasPrefix(point, a.path("data")+"/"):
		case source == "nsfs":
			addresses, _ := a.try("nsenter", "--net="+point, "ip", "-4", "-o", "address", "show", "scope", "global")
			item := "namespace " + id
			for _, match := range regexp.MustCompile(`inet ([0-9.]+)`).FindAllStringSubmatch(addresses, -1) {
				item += " " + match[1]
			}
			items = append(items, item)
		case source == "berth-secrets":
			items = append(items, "secrets "+id)
		case strings.Contains(point, "/staging/"):
			items = append(items, "staging")
		default:
			items = append(items, "mount "+id)
		}
	}
	return items
}

func (a *agent) foundRules() (items []string) {
	rules := a.succeed("iptables-save")
	for _, match := range ruleAddress.FindAllStringSubmatch(rules, -1) {
		if item := "rules for " + match[1]; !slices.Contains(items, item) {
			items = append(items, item)
		}
	}
	for _, mapping := range a.mappings() {
		if mapping[0] == "tcp" {
			items = append(items, "mapping "+mapping[1]+" "+mapping[2])
		}
	}
	return append(items, slices.Repeat([]string{"chain"}, len(ruleChain.FindAllString(rules, -1)))...)
}

// audit returns every difference between the state and the clients' hosts.
func (c *chaos) audit() error {
	var differences []error
	for _, p := range c.plugins {
		found := c.found(p)
		booked, err := c.booked(p.agent, found)
		if err != nil {
			return fmt.Errorf("%s: %w", p.name, err)
		}
		for _, item := range found {
			if i := slices.Index(booked, item); i >= 0 {
				booked = slices.Delete(booked, i, i+1)
			} else {
				differences = append(differences, fmt.Errorf("%s has leaked: %s", p.name, item))
			}
		}
		for _, item := range booked {
			differences = append(differences, fmt.Errorf("%s lacks: %s", p.name, item))
		}
	}
	return errors.Join(append(differences, c.auditClaims())...)
}

// auditClaims compares the pool's claims with the addresses that the nodes have reported.
func (c *chaos) auditClaims() error {
	var claims []struct{ AllocID, Address string }
	if _, err := c.leader().api.Raw().Query("/v1/ipam/claims", &claims, nil); err != nil {
		return err
	}
	var claimed, used []string
	for _, claim := range claims {
		claimed = append(claimed, claim.Address+" "+claim.AllocID)
	}
	for _, client := range c.clients {
		allocs, err := c.holders(client)
		if err != nil {
			return err
		}
		for _, alloc := range allocs {
			if strings.HasSuffix(alloc.JobID, "pooled") && alloc.NetworkStatus != nil {
				used = append(used, alloc.NetworkStatus.Address+" "+alloc.ID)
			}
		}
	}
	slices.Sort(claimed)
	slices.Sort(used)
	if !slices.Equal(claimed, used) {
		return fmt.Errorf("the pool's claims are %q, and in use are %q", claimed, used)
	}
	return nil
}

func (c *chaos) awaitAgreement() {
	c.t.Helper()
	eventually(c.t, c.audit)
}

// awaitSameReplicas waits until each server's own copy of the state reads the same.
func (c *chaos) awaitSameReplicas() {
	c.t.Helper()
	for _, route := range []string{"jobs", "allocations", "evaluations", "deployments", "nodes", "vars", "volumes", "ipam/claims"} {
		eventually(c.t, func() error {
			var copies []string
			for _, server := range c.servers {
				var listed []map[string]any
				if _, err := server.api.Raw().Query("/v1/"+route, &listed, &api.QueryOptions{AllowStale: true}); err != nil {
					return err
				}
				copies = append(copies, fmt.Sprint(listed))
			}
			if len(slices.Compact(copies)) > 1 {
				return fmt.Errorf("the servers differ in their %s", route)
			}
			return nil
		})
	}
}

func TestChaosAuditFindsPlantedFaults(t *testing.T) {
	if !isolated(t) {
		return
	}
	c := newChaos(t, 1, 1, 1)
	work := c.newWorkloads()
	work.settle()
	c.awaitAgreement()
	client, leased := c.clients[0], c.leader().await("leased", "running", 4)[0]
	const stranger = "0b6e6a3c-5f0e-4c55-9d52-8f1f0e6f4a11"
	lease := "leases/leased/" + leased.NetworkStatus.Address
	for want, scripts := range map[string][2]string{
		"leaked: link":                         {"ip link add leak type veth peer name leak2", "ip link delete leak"},
		"leaked: lease 10.88.0.9":              {"touch leases/10.88.0.9", "rm leases/10.88.0.9"},
		"leaked: rules for 10.88.0.9":          {"iptables -A FORWARD -s 10.88.0.9", "iptables -D FORWARD -s 10.88.0.9"},
		"leaked: mount":                        {"mkdir data/leak; mount -t tmpfs leak data/leak", "umount data/leak"},
		"leaked: namespace " + stranger:        {"touch data/$0; unshare --net=data/$0 true", "umount data/$0"},
		"leaked: task " + stranger:             {"NOMAD_ALLOC_DIR=$PWD/data/alloc/$0/alloc sleep 600 >&- 2>&- & echo $! >pid", "kill $(cat pid)"},
		"lacks: lease " + filepath.Base(lease): {"mv " + lease + " moved", "mv moved " + lease},
		"lacks: namespace " + leased.ID:        {"nsenter --net=$1 ip address add 10.88.0.9/29 dev eth0", "nsenter --net=$1 ip address delete 10.88.0.9/29 dev eth0"},
	} {
		run := func(script string) {
			client.succeed("sh", "-ec", "cd "+client.dir+"; "+script, stranger, client.path("data", "client", "network", "allocs", leased.ID, "netns"))
		}
		run(scripts[0])
		eventuallyShows(t, want, func() string { return fmt.Sprint(c.audit()) })
		run(scripts[1])
	}
	c.awaitAgreement()

	// The state knows nothing of this job's claim on the volume's lock.
	must.Eq(t, "", work.clashes())
	c.leader().submit(job{name: "intruder", script: work.holdScript(chaosVolumes[0])})
	eventuallyShows(t, "found "+chaosVolumes[0]+" taken", work.clashes)
	c.finish()
}
