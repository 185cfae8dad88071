package fetch

import (
	"cmp"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/berth-scheduler/berth/internal/base/sandbox"
)

var (
	shortCommit    = regexp.MustCompile(`^[0-9a-f]{7,39}$`)
	urlCredentials = regexp.MustCompile(`://[^/@\s]+@`)
)

// clone fills tree from a repository.
func clone(request order, tree *os.Root) error {
	if _, err := exec.LookPath("git"); err != nil {
		return errors.New("this node has no git program: install it")
	}
	git, err := prepareGit(request)
	if err != nil {
		return err
	}
	source := request.Source
	var depth []string
	if source.Depth > 0 {
		depth = []string{"--depth", strconv.Itoa(source.Depth)}
	}
	first := [][]string{slices.Concat([]string{"clone", "--quiet"}, depth, []string{"--", source.URL.String(), "."})}
	switch {
	case source.Ref == "":
	case depth == nil || shortCommit.MatchString(source.Ref):
		// A server cannot be asked for an abbreviated commit, so that takes the whole history.
		first = [][]string{{"clone", "--quiet", "--no-checkout", "--", source.URL.String(), "."}, {"checkout", "--quiet", source.Ref, "--"}}
	default:
		first = [][]string{
			{"init", "--quiet"}, {"remote", "add", "--", "origin", source.URL.String()},
			slices.Concat([]string{"fetch", "--quiet"}, depth, []string{"--", "origin", source.Ref}), {"checkout", "--quiet", "FETCH_HEAD", "--"},
		}
	}
	for _, args := range append(first, append([]string{"submodule", "--quiet", "update", "--init", "--recursive"}, depth...)) {
		if err := git.run(args); err != nil {
			return err
		}
	}
	return makeReadable(tree)
}

// gitProgram is git with no settings or logins but the job's.
type gitProgram struct {
	env, options []string
	proxy        *gitProxy
	self         *os.File
}

// ssh finds its user's files whatever HOME says, so each is turned off. Only a host
// whose key the operator has put into /etc/ssh/ssh_known_hosts is spoken to.
const ssh = "ssh -F /dev/null -o BatchMode=yes -o IdentitiesOnly=yes -o IdentityAgent=none -o UserKnownHostsFile=/dev/null"

func prepareGit(request order) (*gitProgram, error) {
	home, err := os.Getwd()
	if err != nil {
		return nil, err
	}
	g := &gitProgram{}
	g.proxy, err = request.Route.serveGit()
	if err != nil {
		return nil, err
	}
	// What the operator has named in set_environment_variables outranks the first of these, and not the last.
	g.env = slices.Concat(
		[]string{"HOME=" + home, "GIT_CONFIG_NOSYSTEM=1", "KRB5CCNAME=FILE:/dev/null", "GIT_SSH_COMMAND=" + ssh + " -o IdentityFile=none"},
		os.Environ(),
		// Other protocols would let a repository's submodules read the node's files, or run commands.
		[]string{"GIT_ALLOW_PROTOCOL=http:https:ssh:git", "GIT_TERMINAL_PROMPT=0", "no_proxy=", "NO_PROXY="})
	// The sizes keep a large repository within the sandbox's memory.
	settings := []string{"http.proxyAuthMethod=basic", "core.packedGitLimit=256m", "core.packedGitWindowSize=64m", "pack.threads=2"}
	if _, err := exec.LookPath("git-lfs"); err == nil {
		settings = append(settings, "filter.lfs.process=git-lfs filter-process", "filter.lfs.required=true")
	}
	for _, setting := range settings {
		g.options = append(g.options, "-c", setting)
	}
	// Unlike an option, a variable does not show in the list of processes.
	for _, name := range strings.Fields("http_proxy https_proxy HTTP_PROXY HTTPS_PROXY") {
		g.env = append(g.env, name+"="+g.proxy.address.String())
	}
	if request.Insecure {
		g.env = append(g.env, "GIT_SSL_NO_VERIFY=1")
	}
	return g, errors.Join(g.useRelay(request.Route), g.useKey(request.Source.SSHKey, home))
}

func (g *gitProgram) useRelay(r route) error {
	self, err := sandbox.Executable()
	if err != nil {
		return err
	}
	// To git, /proc/self is git, and the program's directory may be closed to it. If even
	// the file is, only git:// fails.
	if strings.HasPrefix(self, "/proc/self/") {
		g.self, _ = os.Open(self)
		self = "/proc/self/fd/3"
	}
	described, err := json.Marshal(r)
	g.env = append(g.env, "GIT_PROXY_COMMAND="+self, relayVariable+"="+string(described))
	return err
}

func (g *gitProgram) useKey(encoded, home string) error {
	if encoded == "" {
		return nil
	}
	key, err := base64.StdEncoding.DecodeString(encoded)
	if err != nil {
		return errors.New("sshkey must be a private key in base64")
	}
	// The path goes through a variable, since a task's name may hold anything that a shell minds.
	path := filepath.Join(home, "key")
	g.env = append(g.env, "BERTH_SSH_KEY="+path, "GIT_SSH_COMMAND="+ssh+` -i "$BERTH_SSH_KEY"`)
	return os.WriteFile(path, append(key, '\n'), 0o600)
}

func (g *gitProgram) run(args []string) error {
	cmd := exec.Command("git", slices.Concat(g.options, args)...)
	cmd.Dir = treeDir
	cmd.Env = g.env
	cmd.ExtraFiles = []*os.File{g.self}
	cmd.WaitDelay = time.Second
	output := new(complaint)
	cmd.Stdout, cmd.Stderr = output, output
	err := cmd.Run()
	if err == nil || errors.Is(err, exec.ErrWaitDelay) {
		return nil
	}
	if failure := g.proxy.failure.Load(); failure != nil {
		return fmt.Errorf("git %s: %w", args[0], *failure)
	}
	said := urlCredentials.ReplaceAllString(strings.Join(strings.Fields(string(*output)), " "), "://")
	return fmt.Errorf("git %s: %.500s%s", args[0], cmp.Or(said, err.Error()), loginAdvice(said))
}

func loginAdvice(said string) string {
	switch {
	case strings.Contains(said, "Host key verification failed"):
		return " (add the host's key to the node's /etc/ssh/ssh_known_hosts)"
	case strings.Contains(said, "could not read Username"), strings.Contains(said, "Permission denied ("):
		return " (the agent's logins are not used: put one into the source's URL, or set the sshkey option)"
	}
	return ""
}

// complaint keeps the start of git's output, to which a server can add without end.
type complaint []byte

func (c *complaint) Write(data []byte) (int, error) {
	const most = 64 << 10
	*c = append(*c, data[:min(len(data), most-len(*c))]...)
	return len(data), nil
}

// makeReadable undoes the agent's umask, which must not hide files from a task's user.
func makeReadable(tree *os.Root) error {
	return fs.WalkDir(tree.FS(), ".", func(name string, entry fs.DirEntry, err error) error {
		if err != nil || !entry.Type().IsRegular() {
			return err
		}
		info, err := entry.Info()
		if err != nil {
			return err
		}
		if info.Mode()&0o100 != 0 {
			return tree.Chmod(name, 0o755)
		}
		return tree.Chmod(name, 0o644)
	})
}
