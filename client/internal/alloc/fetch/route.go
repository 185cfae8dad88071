package fetch

import (
	"bufio"
	"cmp"
	"context"
	"crypto/rand"
	"crypto/subtle"
	"crypto/tls"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httputil"
	"net/netip"
	"net/url"
	"os"
	"sync/atomic"

	"golang.org/x/net/proxy"

	"github.com/berth-scheduler/berth/client/internal/network/reach"
)

// route is how the sandbox connects: every address passes the network's guard, also after a redirect or in a submodule.
type route struct{ reach.Network }

func (r route) transport() *http.Transport {
	transport := http.DefaultTransport.(*http.Transport).Clone()
	transport.DialContext, transport.Proxy = r.Dialer().DialContext, r.proxyFor
	// A server that labels a .gz file as gzip-encoded must not have it unpacked before its checksum is taken.
	transport.DisableCompression = true
	return transport
}

// advise says why a server that the node reaches may be out of a download's reach.
func (r route) advise(err error) error {
	if _, failed := errors.AsType[*net.OpError](err); failed && r.Namespace != "" {
		return fmt.Errorf(`%w (a download has its allocation's network and loopback, not the node's: `+
			`serve it where that reaches, or use network mode "host")`, err)
	}
	return err
}

// proxyFor does not ask the node's proxy for an address that would be refused without one.
func (r route) proxyFor(request *http.Request) (*url.URL, error) {
	if to, err := netip.ParseAddr(request.URL.Hostname()); err == nil {
		if err := r.Admit(to); err != nil {
			return nil, err
		}
	}
	return http.ProxyFromEnvironment(request)
}

// tunnel connects to the HOST:PORT of an https server, through the node's proxy if it has one.
func (r route) tunnel(ctx context.Context, to string) (net.Conn, error) {
	connect := &http.Request{Method: http.MethodConnect, URL: &url.URL{Scheme: "https", Host: to}, Header: http.Header{}}
	via, err := r.proxyFor(connect)
	switch {
	case err != nil:
		return nil, err
	case via == nil:
		return r.Dialer().DialContext(ctx, "tcp", to)
	case via.Scheme != "http" && via.Scheme != "https":
		socks, err := proxy.FromURL(via, r.Dialer())
		if err != nil {
			return nil, err
		}
		return socks.Dial("tcp", to)
	}
	conn, err := r.Dialer().DialContext(ctx, "tcp", net.JoinHostPort(via.Hostname(), cmp.Or(via.Port(), via.Scheme)))
	if err != nil {
		return nil, err
	}
	if via.Scheme == "https" {
		conn = tls.Client(conn, &tls.Config{ServerName: via.Hostname()})
	}
	if via.User != nil {
		connect.Header.Set(proxyLogin, basic(via.User))
	}
	_ = connect.Write(conn) // Reading fails too.
	// In TLS the client speaks first, so nothing follows the answer into the buffer.
	answer, err := http.ReadResponse(bufio.NewReader(conn), connect) //nolint:bodyclose // its body is the tunnel
	if err == nil && answer.StatusCode != http.StatusOK {
		err = fmt.Errorf("the proxy answered %s", answer.Status)
	}
	if err != nil {
		conn.Close()
		return nil, err
	}
	return conn, nil
}

const proxyLogin = "Proxy-Authorization"

func basic(user *url.Userinfo) string {
	password, _ := user.Password()
	return "Basic " + base64.StdEncoding.EncodeToString([]byte(user.Username()+":"+password))
}

// gitProxy puts git's http and https on a route. It lasts as long as the sandbox.
type gitProxy struct {
	route
	address *url.URL
	forward *httputil.ReverseProxy
	// failure is the last, of which git learns only a status.
	failure atomic.Pointer[error]
}

func (r route) serveGit() (*gitProxy, error) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return nil, err
	}
	// The password keeps out whoever else is on this loopback.
	p := &gitProxy{route: r, address: &url.URL{Scheme: "http", User: url.UserPassword("git", rand.Text()), Host: listener.Addr().String()}}
	p.forward = &httputil.ReverseProxy{Rewrite: func(*httputil.ProxyRequest) {}, Transport: r.transport(), ErrorHandler: p.fail}
	go func() { _ = http.Serve(listener, p) }() // git reports its absence
	return p, nil
}

func (p *gitProxy) fail(w http.ResponseWriter, _ *http.Request, err error) {
	p.failure.Store(&err)
	w.WriteHeader(http.StatusBadGateway)
}

func (p *gitProxy) ServeHTTP(w http.ResponseWriter, request *http.Request) {
	if subtle.ConstantTimeCompare([]byte(request.Header.Get(proxyLogin)), []byte(basic(p.address.User))) != 1 {
		w.Header().Set("Proxy-Authenticate", `Basic realm="berth"`)
		w.WriteHeader(http.StatusProxyAuthRequired)
		return
	}
	control := http.NewResponseController(w)
	if request.Method != http.MethodConnect {
		_ = control.EnableFullDuplex() // HTTP/1 supports it
		p.forward.ServeHTTP(w, request)
		return
	}
	server, err := p.tunnel(request.Context(), request.Host)
	if err != nil {
		p.fail(w, request, err)
		return
	}
	defer server.Close()
	if client, buffered, err := control.Hijack(); err == nil {
		defer client.Close()
		fmt.Fprint(client, "HTTP/1.1 200 OK\r\n\r\n")
		splice(server, buffered, client)
	}
}

// splice returns when the server has said all. Either side learns of a failure when its connection closes.
func splice(server net.Conn, from io.Reader, to io.Writer) {
	go func() {
		_, _ = io.Copy(server, from)
		if half, ok := server.(interface{ CloseWrite() error }); ok {
			_ = half.CloseWrite()
		}
	}()
	_, _ = io.Copy(to, server)
}

// relayVariable holds a route. With it, this program is git's proxy command, which puts git:// on that route.
const relayVariable = "BERTH_GIT_ROUTE"

func serveAsRelay() {
	var r route
	if len(os.Args) != 3 || json.Unmarshal([]byte(os.Getenv(relayVariable)), &r) != nil {
		return
	}
	server, err := r.Dialer().Dial("tcp", net.JoinHostPort(os.Args[1], os.Args[2]))
	if err != nil {
		fmt.Fprintln(os.Stderr, r.advise(err))
		os.Exit(1)
	}
	splice(server, os.Stdin, os.Stdout)
	os.Exit(0)
}
