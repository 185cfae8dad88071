package check

import (
	"context"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/shoenig/test"
	"github.com/shoenig/test/must"
	"google.golang.org/grpc"
	"google.golang.org/grpc/health"
	"google.golang.org/grpc/health/grpc_health_v1"

	"github.com/berth-scheduler/berth/client/internal/driver"
	structs "github.com/berth-scheduler/berth/nomad-structs"
)

type block = structs.ServiceCheck

func aimedAt(listener net.Listener, b block) *Spec {
	return &Spec{ServiceCheck: b, Host: "127.0.0.1", Port: listener.Addr().(*net.TCPAddr).Port}
}

func expect(t *testing.T, spec *Spec, status, output string) Result {
	t.Helper()
	result := spec.probe(t.Context())
	test.Eq(t, status, result.Status, test.Sprint(result.Output))
	test.StrContains(t, result.Output, output)
	return result
}

func TestHTTP(t *testing.T) {
	elsewhere := httptest.NewServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) { t.Error("a redirect led elsewhere") }))
	defer elsewhere.Close()
	handler := http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		switch code, err := strconv.Atoi(r.URL.Path[1:]); {
		case err == nil:
			http.Error(w, fmt.Sprintln(r.Method, r.Host, r.Header["X-Key"], r.URL.RawQuery, string(body)), code)
		case r.URL.Path == "/hang":
			<-r.Context().Done()
		default:
			http.Redirect(w, r, r.URL.Query().Get("to"), http.StatusFound)
		}
	})
	plain, secure := httptest.NewServer(handler), httptest.NewTLSServer(handler)
	defer plain.Close()
	defer secure.Close()
	get := func(path string) *Spec { return aimedAt(plain.Listener, block{Type: "http", Path: path}) }

	expect(t, get("200"), structs.ServicePassing, "200 OK")
	expect(t, get("/429"), structs.ServiceWarning, "429")
	expect(t, get("/go?to=/503"), structs.ServiceCritical, "503")
	expect(t, get("/go?to="+elsewhere.URL), structs.ServicePassing, "302")

	post := aimedAt(plain.Listener, block{
		Type: "HTTP", Method: "post", Path: "/500?q=1", Body: strings.Repeat("ping", 2000), Header: map[string][]string{"host": {"web"}, "x-key": {"a", "b"}},
	})
	result := expect(t, post, structs.ServiceCritical, "POST web [a b] q=1 ping")
	must.Eq(t, 500, result.Code)
	must.Eq(t, maxOutput, len(result.Output))
	post.Foreign = true
	must.StrNotContains(t, post.probe(t.Context()).Output, "ping")

	https := aimedAt(secure.Listener, block{Type: "http", Protocol: "https", Path: "/200"})
	expect(t, https, structs.ServiceCritical, "certificate")
	https.TLSSkipVerify = true
	expect(t, https, structs.ServicePassing, "https://")

	ctx, cancel := context.WithTimeout(t.Context(), 10*time.Millisecond)
	defer cancel()
	must.StrContains(t, get("/hang").probe(ctx).Output, "no result within the timeout")

	// Whoever may read the job sees the output, but not the variables behind a parameter.
	for _, path := range []string{"/200?key=hunter2", "/200?key=hunter2\n"} {
		must.StrNotContains(t, get(path).probe(t.Context()).Output, "hunter2")
	}
	must.StrNotContains(t, get("/hang?key=hunter2").probe(ctx).Output, "hunter2")
}

func TestTCPAndGRPC(t *testing.T) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	must.NoError(t, err)
	server, statuses := grpc.NewServer(), health.NewServer()
	statuses.SetServingStatus("down", grpc_health_v1.HealthCheckResponse_NOT_SERVING)
	grpc_health_v1.RegisterHealthServer(server, statuses)
	go server.Serve(listener) //nolint:errcheck // Stop ends it

	expect(t, aimedAt(listener, block{Type: "tcp"}), structs.ServicePassing, "ok")
	expect(t, aimedAt(listener, block{Type: "grpc"}), structs.ServicePassing, "SERVING")
	expect(t, aimedAt(listener, block{Type: "grpc", GRPCService: "down"}), structs.ServiceCritical, "NOT_SERVING")
	expect(t, aimedAt(listener, block{Type: "grpc", GRPCService: "other"}), structs.ServiceCritical, "unknown service")
	server.Stop()
	expect(t, aimedAt(listener, block{Type: "tcp"}), structs.ServiceCritical, "refused")
}

// exiter exits with the code in its first argument.
type exiter struct{ driver.Driver }

func (exiter) Exec(_ context.Context, runID string, command *driver.Command) (int, error) {
	fmt.Fprintln(command.Stderr, runID, command.Args)
	return strconv.Atoi(command.Args[1])
}

func TestScript(t *testing.T) {
	script := func(d driver.Driver, code string) *Spec {
		return &Spec{ServiceCheck: block{Type: "script", Command: "exit", Args: []string{code}}, Driver: d, RunID: "run"}
	}
	expect(t, script(exiter{}, "0"), structs.ServicePassing, "run [exit 0]")
	expect(t, script(exiter{}, "1"), structs.ServiceWarning, "exit code 1")
	expect(t, script(exiter{}, "2"), structs.ServiceCritical, "exit code 2")
	expect(t, script(nil, "0"), structs.ServiceCritical, "not running")
}

func TestLoopbackComesBeforeTheRegisteredAddress(t *testing.T) {
	answering := func(code int) *httptest.Server {
		server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(code) }))
		t.Cleanup(server.Close)
		return server
	}
	spec := aimedAt(answering(http.StatusAccepted).Listener, block{Type: "http", Path: "/"})
	spec.Loopback = answering(http.StatusOK).Listener.Addr().(*net.TCPAddr).AddrPort()
	expect(t, spec, structs.ServicePassing, "200")
	spec.Loopback = netip.MustParseAddrPort("127.0.0.1:1")
	expect(t, spec, structs.ServicePassing, "202")
}
