package probe

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"time"

	"github.com/containernetworking/cni/libcni"
	"github.com/containernetworking/cni/pkg/invoke"

	"github.com/berth-scheduler/berth/internal/base/retry"
	"github.com/berth-scheduler/berth/internal/resource/cni"
)

const (
	// answerLimit bounds each question to a plugin.
	answerLimit = 3 * time.Second
	// answerWait is how long a routine pass waits for answers. Later ones are picked up by later passes.
	answerWait = 400 * time.Millisecond
)

// pluginInfo is what a CNI plugin says about itself.
type pluginInfo struct {
	path    string
	version string   // its own, if it tells
	specs   []string // the versions of CNI that it speaks
	err     error    // why it cannot be used
	// refusesOutsideGateway is set for the releases of host-local that do.
	refusesOutsideGateway bool
	// ignoresLinkInContainer is set for the releases of macvlan, ipvlan and vlan that do.
	ignoresLinkInContainer bool
	// complaints remembers what it has said of settings, by their text.
	complaints map[string]string
}

// maxComplaints bounds them while files keep changing.
const maxComplaints = 4096

// complaint says why the plugin cannot read its settings. It is asked once for each.
func (p pluginInfo) complaint(ctx context.Context, settings *libcni.PluginConfig) string {
	complaint, known := p.complaints[string(settings.Bytes)]
	if known || p.complaints == nil {
		return complaint
	}
	if len(p.complaints) >= maxComplaints {
		clear(p.complaints)
	}
	ctx, cancel := context.WithTimeout(ctx, answerLimit)
	defer cancel()
	complaint = cni.Unreadable(ctx, p.path, settings)
	p.complaints[string(settings.Bytes)] = complaint
	return complaint
}

// pluginFile is a file on the plugin path, and the state of the questions to it.
type pluginFile struct {
	stat    fs.FileInfo
	info    pluginInfo
	pending <-chan pluginInfo
	// A failure may pass without a change to the file, as when the host was
	// overloaded or the file still open for writing.
	retryAt    time.Time
	retryDelay time.Duration
}

// plugins follows the CNI plugins on a path. It runs one only when its file has changed.
type plugins struct {
	files map[string]*pluginFile
}

// scan returns the plugins by name. If fresh, it asks them all again and waits for every answer.
func (p *plugins) scan(ctx context.Context, dirs []string, fresh bool) map[string]pluginInfo {
	files := map[string]*pluginFile{}
	var asked []*pluginFile
	for name, found := range listPlugins(dirs) {
		file := p.files[name]
		if file == nil {
			file = &pluginFile{info: pluginInfo{path: found.path, err: errors.New("it has not answered yet")}}
		}
		files[name] = file
		changed := file.stat == nil || !sameFile(file.stat, found.stat)
		if changed {
			file.stat, file.retryDelay = found.stat, 0
		}
		if changed || fresh || file.pending == nil && file.info.err != nil && time.Now().After(file.retryAt) {
			answer := make(chan pluginInfo, 1)
			go func() { answer <- inspect(ctx, found) }()
			file.pending = answer
			asked = append(asked, file)
		}
	}
	p.files = files

	wait, cancel := waitForAnswers(ctx, fresh)
	defer cancel()
	for _, file := range asked {
		select {
		case info := <-file.pending:
			file.accept(info)
		case <-wait.Done():
		}
	}
	return p.collect()
}

// waitForAnswers returns a context that ends when a pass should go on without the plugins' answers.
func waitForAnswers(ctx context.Context, fresh bool) (context.Context, context.CancelFunc) {
	if fresh {
		return context.WithCancel(ctx)
	}
	return context.WithTimeout(ctx, answerWait)
}

// collect takes in late answers, and returns what is known.
func (p *plugins) collect() map[string]pluginInfo {
	infos := make(map[string]pluginInfo, len(p.files))
	for name, file := range p.files {
		select {
		case info := <-file.pending:
			file.accept(info)
		default:
		}
		infos[name] = file.info
	}
	return infos
}

func (f *pluginFile) accept(info pluginInfo) {
	f.info, f.pending = info, nil
	f.retryDelay = retry.Double(f.retryDelay, time.Second/2, time.Minute)
	f.retryAt = time.Now().Add(f.retryDelay)
}

func sameFile(a, b fs.FileInfo) bool {
	return os.SameFile(a, b) && a.Size() == b.Size() && a.Mode() == b.Mode() && a.ModTime().Equal(b.ModTime())
}

type foundFile struct {
	path string
	stat fs.FileInfo
}

// listPlugins finds, as libcni does, the first regular file of each name.
func listPlugins(dirs []string) map[string]foundFile {
	found := map[string]foundFile{}
	for _, dir := range dirs {
		entries, _ := os.ReadDir(dir) // A network that needs a plugin from here reports it missing.
		for _, entry := range entries {
			if _, shadowed := found[entry.Name()]; shadowed || cni.Ignored(entry.Name()) {
				continue
			}
			path := filepath.Join(dir, entry.Name())
			if stat, err := os.Stat(path); err == nil && stat.Mode().IsRegular() {
				found[entry.Name()] = foundFile{path, stat}
			}
		}
	}
	return found
}

func inspect(ctx context.Context, file foundFile) pluginInfo {
	info := pluginInfo{path: file.path}
	if file.stat.Mode()&0o111 == 0 {
		info.err = errors.New("it is not executable")
		return info
	}
	limited, cancel := context.WithTimeout(ctx, answerLimit)
	defer cancel()
	answer, err := invoke.GetVersionInfo(limited, file.path, &cni.Exec{})
	if err != nil {
		info.err = err
		return info
	}
	switch filepath.Base(file.path) {
	case cni.HostLocal:
		info.refusesOutsideGateway = cni.RefusesOutsideGateway(limited, file.path)
	case "macvlan", "ipvlan", "vlan":
		info.ignoresLinkInContainer = cni.IgnoresLinkInContainer(limited, file.path)
	}
	info.complaints = map[string]string{}
	info.specs, info.version = answer.SupportedVersions(), ownVersion(ctx, file.path)
	return info
}

var versionWord = regexp.MustCompile(`^v?\d+\.\d+\.\d+([-+][0-9A-Za-z.+-]+)?$`)

// ownVersion returns the first word like a version that the plugin prints when
// run without a command. That is Nomad's rule, on which jobs' constraints count.
func ownVersion(ctx context.Context, path string) string {
	ctx, cancel := context.WithTimeout(ctx, answerLimit)
	defer cancel()
	cmd := new(cni.Exec).Command(ctx, path)
	cmd.Env = append(os.Environ(), "CNI_COMMAND=")
	output, _ := cmd.CombinedOutput() // Some print their version and fail.
	for word := range strings.FieldsSeq(string(output)) {
		if versionWord.MatchString(word) {
			return word
		}
	}
	return ""
}
