package fetch

import (
	"cmp"
	"context"
	"encoding/base64"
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
	"syscall"
	"time"
)

var (
	// gitVariables are those of the agent's that git is given.
	gitVariables = strings.Fields(`PATH HOME SSL_CERT_FILE SSL_CERT_DIR GIT_SSL_CAINFO
		HTTP_PROXY HTTPS_PROXY NO_PROXY http_proxy https_proxy no_proxy`)
	shortCommit    = regexp.MustCompile(`^[0-9a-f]{7,39}$`)
	urlCredentials = regexp.MustCompile(`://[^/@\s]+@`)
)

// clone fills tree from a repository.
func clone(ctx context.Context, request Request, limits Limits, tree *os.Root) error {
	if _, err := exec.LookPath("git"); err != nil {
		return errors.New("this node has no git program: install it")
	}
	env, err := gitEnvironment(request, limits)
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
		if err := git(ctx, tree.Name(), env, args); err != nil {
			return err
		}
	}
	return makeReadable(tree)
}

func gitEnvironment(request Request, limits Limits) ([]string, error) {
	// Other protocols would let a repository's submodules read the node's files, or run commands.
	env := []string{"GIT_ALLOW_PROTOCOL=http:https:ssh:git", "GIT_TERMINAL_PROMPT=0"}
	for _, name := range slices.Concat(gitVariables, limits.Environment) {
		if value, set := os.LookupEnv(name); set {
			env = append(env, name+"="+value)
		}
	}
	if request.Insecure {
		env = append(env, "GIT_SSL_NO_VERIFY=1")
	}
	if request.Source.SSHKey == "" {
		return env, nil
	}
	key, err := base64.StdEncoding.DecodeString(request.Source.SSHKey)
	if err != nil {
		return nil, errors.New("sshkey must be a private key in base64")
	}
	path := filepath.Join(request.Workspace, "key")
	// The path goes through a variable, since a task's name may hold anything that a shell minds.
	env = append(env, "BERTH_SSH_KEY="+path, `GIT_SSH_COMMAND=ssh -o BatchMode=yes -o IdentitiesOnly=yes -i "$BERTH_SSH_KEY"`)
	return env, os.WriteFile(path, append(key, '\n'), 0o600)
}

func git(ctx context.Context, dir string, env, args []string) error {
	cmd := exec.CommandContext(ctx, "git", args...)
	cmd.Dir, cmd.Env = dir, env
	// A session of its own has no terminal to prompt on, and ends together with its helpers.
	cmd.SysProcAttr = &syscall.SysProcAttr{Setsid: true}
	cmd.Cancel = func() error { return syscall.Kill(-cmd.Process.Pid, syscall.SIGKILL) }
	cmd.WaitDelay = time.Second
	output := new(complaint)
	cmd.Stdout, cmd.Stderr = output, output
	err := cmd.Run()
	if err == nil || errors.Is(err, exec.ErrWaitDelay) {
		return nil
	}
	said := urlCredentials.ReplaceAllString(strings.Join(strings.Fields(string(*output)), " "), "://")
	return fmt.Errorf("git %s: %.500s", args[0], cmp.Or(said, err.Error()))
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
