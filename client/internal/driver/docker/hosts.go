package docker

import (
	"errors"
	"fmt"
	"io"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"

	"github.com/berth-scheduler/berth/client/internal/alloc/allocdir"
	"github.com/berth-scheduler/berth/client/internal/alloc/rootfile"
	"github.com/berth-scheduler/berth/internal/spec/driver/dockerconf"
)

const (
	loopbackHosts = "127.0.0.1\tlocalhost\n::1\tlocalhost ip6-localhost ip6-loopback\n"
	// maxHostsBytes bounds what the agent reads of a file that containers can fill.
	maxHostsBytes = 16 * mebibyte
)

// editingHosts is held while a group's file changes, since its tasks start at the same time.
var editingHosts sync.Mutex

// writeHosts adds the task's names to its group's /etc/hosts, and returns the file that it is to mount.
func (p *plan) writeHosts() (string, error) {
	extra, err := p.extraHosts()
	if err != nil {
		return "", err
	}
	editingHosts.Lock()
	defer editingHosts.Unlock()
	path := allocdir.Dir(p.task.AllocDir).Hosts()
	file, err := openHosts(path)
	if err != nil {
		return "", err
	}
	defer file.Close()
	old, err := io.ReadAll(io.LimitReader(file, maxHostsBytes+1))
	if err != nil {
		return "", err
	}
	if len(old) > maxHostsBytes {
		return "", fmt.Errorf("the group's /etc/hosts is larger than %d MiB: have its tasks write less there", maxHostsBytes/mebibyte)
	}
	shared, own := mergeHosts(string(old), p.task.Name, p.hostnameLine(), extra)
	// Appending cannot overwrite a line that a running container adds meanwhile.
	if added, grew := strings.CutPrefix(shared, string(old)); grew {
		err = appendHosts(path, added)
	} else {
		err = rootfile.Overwrite(file, []byte(shared))
	}
	if err != nil || own == "" {
		return path, err
	}
	p.task.Progress("Its extra_hosts contradict the group's /etc/hosts, so the task gets a copy of its own")
	return p.writeOwnFile("hosts", own)
}

func openHosts(path string) (*os.File, error) {
	if err := appendHosts(path, ""); err != nil {
		return nil, err
	}
	root, err := os.OpenRoot(filepath.Dir(path))
	if err != nil {
		return nil, err
	}
	defer root.Close()
	return rootfile.Edit(root, filepath.Base(path))
}

// appendHosts creates the file if need be.
func appendHosts(path, text string) error {
	root, err := os.OpenRoot(filepath.Dir(path))
	if err != nil {
		return err
	}
	defer root.Close()
	file, err := rootfile.Append(root, filepath.Base(path), 0o644)
	if err != nil {
		return err
	}
	_, err = file.WriteString(text)
	// The agent's umask must not hide it from a task's user.
	return errors.Join(err, file.Chmod(0o644), file.Close())
}

func (p *plan) hostnameLine() string {
	address := p.task.Env["NOMAD_ALLOC_IP"]
	if _, err := netip.ParseAddr(address); err != nil {
		address = "127.0.0.1"
	}
	return address + "\t" + p.hostname() + "\n"
}

func (p *plan) extraHosts() (string, error) {
	var text strings.Builder
	for _, host := range p.config.ExtraHosts {
		if host.Address == dockerconf.HostGateway {
			if !p.daemon.bridgeIP.IsValid() {
				return "", errors.New("extra_hosts names host-gateway, and Docker has no bridge here: write the node's address")
			}
			host.Address = p.daemon.bridgeIP.String()
		}
		fmt.Fprintf(&text, "%s\t%s\n", host.Address, host.Name)
	}
	return text.String(), nil
}

// mergeHosts returns a group's file with a task's lines, in place of those of its last run. If the rest of
// the file gives one of the extra names another address, the task needs a file of its own, in which they come first.
func mergeHosts(old, task, hostnameLine, extra string) (shared, own string) {
	if old == "" {
		old = loopbackHosts
	}
	if !strings.HasSuffix(old, "\n") {
		old += "\n"
	}
	if !strings.Contains("\n"+old, "\n"+hostnameLine) {
		old += hostnameLine
	}
	begin := fmt.Sprintf("# extra_hosts of task %q\n", task)
	end := fmt.Sprintf("# end of task %q\n", task)
	before, after := old, ""
	if head, rest, found := strings.Cut(old, begin); found {
		if _, tail, closed := strings.Cut(rest, end); closed {
			before = head
			after = tail
		}
	}
	switch {
	case extra == "":
		return before + after, ""
	case contradicts(before+after, extra):
		return before + after, extra + before + after
	}
	return before + begin + extra + end + after, ""
}

// hostKey is what a resolver asks a hosts file for.
type hostKey struct {
	name string
	ipv4 bool
}

func contradicts(hosts, extra string) bool {
	known := parseHosts(hosts)
	for key, wanted := range parseHosts(extra) {
		if slices.ContainsFunc(known[key], func(address netip.Addr) bool { return !slices.Contains(wanted, address) }) {
			return true
		}
	}
	return false
}

func parseHosts(text string) map[hostKey][]netip.Addr {
	addresses := map[hostKey][]netip.Addr{}
	for line := range strings.Lines(text) {
		line, _, _ = strings.Cut(line, "#")
		fields := strings.Fields(strings.ToLower(line))
		if len(fields) < 2 {
			continue
		}
		address, err := netip.ParseAddr(fields[0])
		if err != nil {
			continue
		}
		for _, name := range fields[1:] {
			key := hostKey{name: name, ipv4: address.Is4()}
			addresses[key] = append(addresses[key], address)
		}
	}
	return addresses
}
