package fetch

import (
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/cgi"
	"net/http/httptest"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/shoenig/test/must"

	"github.com/berth-scheduler/berth/client/internal/network/reach"
	"github.com/berth-scheduler/berth/client/internal/network/reach/reachtest"
	"github.com/berth-scheduler/berth/internal/testenv"
)

const cloned = "out/a=hi(-rw-r--r--)"

// repository returns a directory that holds one named repo, and a handler that serves that.
func repository(t *testing.T) (root string, handler http.Handler) {
	program, root := testenv.Program(t, "git"), t.TempDir()
	cmd := exec.Command("sh", "-ec", "git init repo; cd repo; printf hi >a; git add a; git -c user.name=t -c user.email=t@example.com commit -m a")
	cmd.Dir = root
	said, err := cmd.CombinedOutput()
	must.NoError(t, err, must.Sprint(string(said)))
	return root, &cgi.Handler{Path: program, Args: []string{"http-backend"}, Env: []string{"GIT_PROJECT_ROOT=" + root, "GIT_HTTP_EXPORT_ALL=1"}}
}

// serveGitProtocol returns the port.
func serveGitProtocol(t *testing.T, listener net.Listener, root string) int {
	t.Cleanup(func() { listener.Close() })
	go func() {
		for {
			conn, err := listener.Accept()
			if err != nil {
				return
			}
			if socket, err := conn.(*net.TCPConn).File(); err == nil {
				daemon := exec.Command("git", "daemon", "--inetd", "--export-all", "--log-destination=none", "--base-path="+root)
				daemon.Stdin, daemon.Stdout = socket, socket
				_ = daemon.Run() // The clone shows whether it worked.
				socket.Close()
			}
			conn.Close()
		}
	}()
	return listener.Addr().(*net.TCPAddr).Port
}

func TestOnlyTheJobsNetworkIsReached(t *testing.T) {
	if !testenv.Isolate(t) {
		return
	}
	root, git := repository(t)
	mux := http.NewServeMux()
	mux.Handle("/repo/", git)
	mux.HandleFunc("/a", func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, "hi") })
	sources := func(host string, listen func() net.Listener) []string {
		plain, secure := listen(), listen()
		for _, listener := range []net.Listener{plain, secure} {
			server := httptest.NewUnstartedServer(mux)
			server.Listener.Close()
			server.Listener = listener
			if listener == secure {
				server.StartTLS()
			} else {
				server.Start()
			}
			t.Cleanup(server.Close)
		}
		port := func(l net.Listener) int { return l.Addr().(*net.TCPAddr).Port }
		return []string{
			fmt.Sprintf("http://%s:%d/a", host, port(plain)), fmt.Sprintf("git::http://%s:%d/repo", host, port(plain)),
			fmt.Sprintf("git::https://%s:%d/repo", host, port(secure)), fmt.Sprintf("git::git://%s:%d/repo", host, serveGitProtocol(t, listen(), root)),
		}
	}
	own := reachtest.Network(t)
	for _, source := range sources("localhost", func() net.Listener { return reachtest.Listen(t, reach.Network{}) }) {
		found, err := get(t, source, Request{Insecure: true}, roomy)
		must.NoError(t, err, must.Sprint(source))
		must.Eq(t, cloned, found)
		_, err = get(t, source, Request{Insecure: true, Network: own}, roomy)
		must.ErrorContains(t, err, `or use network mode "host"`, must.Sprint(source))
		_, err = get(t, source, Request{Insecure: true, Network: reach.Network{Contained: true}}, roomy)
		must.ErrorContains(t, err, "the node's loopback", must.Sprint(source))
	}
	for _, source := range sources(reachtest.Name, func() net.Listener { return reachtest.Listen(t, own) }) {
		found, err := get(t, source, Request{Insecure: true, Network: own}, roomy)
		must.NoError(t, err, must.Sprint(source))
		must.Eq(t, cloned, found)
	}
}

func TestGitHasNoLoginButTheJobs(t *testing.T) {
	_, git := repository(t)
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if _, password, _ := r.BasicAuth(); password == "marker" {
			git.ServeHTTP(w, r)
			return
		}
		w.Header().Set("WWW-Authenticate", `Basic realm="x"`)
		w.WriteHeader(http.StatusUnauthorized)
	}))
	defer server.Close()
	home, withLogin := t.TempDir(), strings.Replace(server.URL, "://", "://me:marker@", 1)
	t.Setenv("HOME", home)
	must.NoError(t, os.Chmod(filepath.Dir(home), 0o755))
	must.NoError(t, os.WriteFile(home+"/.netrc", []byte("default login me password marker\n"), 0o644))
	must.NoError(t, os.WriteFile(home+"/.gitconfig", fmt.Appendf(nil, "[url %q]\ninsteadOf = %s\n", withLogin, server.URL), 0o644))

	_, err := get(t, "git::"+server.URL+"/repo", Request{}, roomy)
	must.ErrorContains(t, err, "the agent's logins are not used")
	found, err := get(t, "git::"+withLogin+"/repo", Request{}, roomy)
	must.NoError(t, err)
	must.Eq(t, cloned, found)
}

func TestTheNodesProxyGetsItsLoginOnlyByConsent(t *testing.T) {
	if !testenv.Isolate(t) {
		return
	}
	_, git := repository(t)
	origin := httptest.NewTLSServer(git)
	defer origin.Close()
	var login atomic.Value
	proxy := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		login.Store(r.Header.Get(proxyLogin))
		if r.Method != http.MethodConnect {
			fmt.Fprint(w, "hi")
		} else if server, err := net.Dial("tcp", origin.Listener.Addr().String()); err == nil {
			defer server.Close()
			client, _, _ := http.NewResponseController(w).Hijack()
			defer client.Close()
			_, _ = io.WriteString(client, "HTTP/1.1 200 OK\r\n\r\n")
			splice(server, client, client)
		}
	}))
	defer proxy.Close()
	consenting := roomy
	consenting.Environment = []string{"HTTP_PROXY", "HTTPS_PROXY"}
	for _, name := range consenting.Environment {
		t.Setenv(name, "me:marker@"+proxy.Listener.Addr().String())
	}
	for _, source := range []string{"http://files.test/a", "git::https://files.test/repo"} {
		for want, limits := range map[string]Limits{"": roomy, basic(url.UserPassword("me", "marker")): consenting} {
			found, err := get(t, source, Request{Insecure: true}, limits)
			must.NoError(t, err, must.Sprint(source))
			must.Eq(t, cloned, found)
			must.Eq[any](t, want, login.Load())
		}
	}
}
