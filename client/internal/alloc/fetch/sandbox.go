package fetch

import (
	"net/url"
	"os"
	"strings"

	"github.com/berth-scheduler/berth/internal/base/sandbox"
	"github.com/berth-scheduler/berth/internal/spec/artifact"
)

// treeDir is where, in its workspace, the sandbox leaves the artifact.
const treeDir = "tree"

var downloads = sandbox.Kind[order, sandbox.Nothing, sandbox.Nothing, sandbox.Nothing]{
	Name: "artifact", Children: 32, Limits: sandbox.Limits{Memory: 512 << 20, Output: 1 << 20},
	Do: func(o order, _ sandbox.Parent[sandbox.Nothing, sandbox.Nothing]) (sandbox.Nothing, error) {
		return false, o.Route.advise(o.fill())
	},
}

func init() {
	serveAsRelay()
	downloads.Serve()
}

// order is what the sandbox learns of a Request.
type order struct {
	Source   *artifact.Source
	Mode     string
	Headers  map[string]string
	Insecure bool
	Route    route
	Limits   Limits
}

// fill runs in the sandbox, whose working directory is the workspace.
func (o order) fill() error {
	if err := os.Mkdir(treeDir, 0o700); err != nil {
		return err
	}
	tree, err := os.OpenRoot(treeDir)
	if err != nil {
		return err
	}
	defer tree.Close()
	if o.Source.Git {
		return clone(o, tree)
	}
	return download(o, tree)
}

// environment has the node's certificate authorities, its proxies without their logins, and what the operator has named.
func environment(named []string) (env []string) {
	pass := func(names []string, edit func(string) string) {
		for _, name := range names {
			if value, set := os.LookupEnv(name); set {
				env = append(env, name+"="+edit(value))
			}
		}
	}
	whole := func(value string) string { return value }
	pass(strings.Fields("SSL_CERT_FILE SSL_CERT_DIR GIT_SSL_CAINFO NO_PROXY no_proxy"), whole)
	pass(strings.Fields("HTTP_PROXY HTTPS_PROXY http_proxy https_proxy"), withoutLogin)
	pass(named, whole)
	return env
}

// withoutLogin takes a proxy's address, which may lack its scheme.
func withoutLogin(proxy string) string {
	if !strings.Contains(proxy, "://") {
		proxy = "http://" + proxy
	}
	address, err := url.Parse(proxy)
	if err != nil || address.Host == "" {
		return ""
	}
	return address.Scheme + "://" + address.Host
}
