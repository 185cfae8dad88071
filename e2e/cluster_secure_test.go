package e2e

import (
	"crypto/rsa"
	"crypto/tls"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"math/big"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/golang-jwt/jwt/v5"
	"github.com/shoenig/test/must"

	"github.com/berth-scheduler/berth/internal/testenv"
	"github.com/berth-scheduler/berth/internal/transport/rpc"
	"github.com/berth-scheduler/berth/internal/transport/tlsconf"
)

func TestSecureClusterAsDocumented(t *testing.T) {
	if !isolated(t) {
		return
	}
	s := newSite(t)
	s.follow("../docs/production.md", "Steps")
	desk := s.workstation
	must.Eq(t, 3, strings.Count(desk.sh("berth server members"), " alive "))

	desk.sh("berth operator snapshot inspect berth-*.snap")

	s.monitor()
	s.verifyTaskToken()
	s.refuseStrangers()
	s.refuseWrongRoles()
	s.renewCertificate()

	token, err := os.ReadFile(desk.path("home", "management.token"))
	must.NoError(t, err)
	for _, m := range append(s.servers, s.client) {
		must.StrNotContains(t, m.agent.output(), strings.TrimSpace(string(token)))
	}
}

// monitor checks Prometheus's configuration, and scrapes as that says.
func (s *site) monitor() {
	t, desk := s.t, s.workstation
	localhost(t).succeed("cp", "../examples/prometheus/alerts.yml", desk.path("home"))
	desk.succeed(testenv.Program(t, "promtool"), "check", "config", "prometheus.yml")
	request, err := http.NewRequest(http.MethodGet, "https://"+s.servers[0].address+":4646/v1/metrics?format=prometheus", nil)
	must.NoError(t, err)
	request.Header.Set("Authorization", "Bearer "+strings.TrimSpace(desk.sh("cat metrics.token")))
	response, err := s.caller().Do(request)
	must.NoError(t, err)
	defer response.Body.Close()
	must.Eq(t, http.StatusOK, response.StatusCode)
}

func (s *site) caller() *http.Client {
	return &http.Client{Transport: &http.Transport{TLSClientConfig: s.callerTLS("cli"), DisableKeepAlives: true}}
}

// callerTLS is the workstation's way to a server, with the certificate of a role.
func (s *site) callerTLS(role string) *tls.Config {
	stem := s.workstation.path("home", "global-"+role+"-nomad")
	config, err := tlsconf.Caller{
		CAFile: s.workstation.path("home", "nomad-agent-ca.pem"), CertFile: stem + ".pem", KeyFile: stem + "-key.pem",
		ServerName: "server.global.nomad",
	}.Config()
	must.NoError(s.t, err)
	return config
}

// publishedKeys reads a server's key set without the library that wrote it.
func (s *site) publishedKeys(server *machine) map[string]*rsa.PublicKey {
	response, err := s.caller().Get("https://" + server.address + ":4646/.well-known/jwks.json")
	must.NoError(s.t, err)
	defer response.Body.Close()
	var set struct{ Keys []struct{ Kid, N, E string } }
	must.NoError(s.t, json.NewDecoder(response.Body).Decode(&set))
	number := func(encoded string) *big.Int {
		raw, err := base64.RawURLEncoding.DecodeString(encoded)
		must.NoError(s.t, err)
		return new(big.Int).SetBytes(raw)
	}
	keys := map[string]*rsa.PublicKey{}
	for _, key := range set.Keys {
		keys[key.Kid] = &rsa.PublicKey{N: number(key.N), E: int(number(key.E).Int64())}
	}
	return keys
}

func (s *site) verifyTaskToken() {
	t := s.t
	const identity = `identity {\nname = "example"\naud = ["example.com"]\nttl = "1h"\nfile = true\n}`
	s.workstation.sh(`sed 's/driver = "exec"/&\n` + identity + `/' hello.nomad.hcl | berth job run -`)
	// The secrets are on a mount that only the agent and its tasks see.
	files, err := filepath.Glob(fmt.Sprintf("/proc/%d/root/var/lib/berth/alloc/*/hello/secrets/nomad_example.jwt", s.client.agent.cmd.Process.Pid))
	must.NoError(t, err)
	must.Len(t, 1, files)
	signed, err := os.ReadFile(files[0])
	must.NoError(t, err)
	parser := jwt.NewParser(jwt.WithValidMethods([]string{"RS256"}), jwt.WithAudience("example.com"), jwt.WithExpirationRequired(),
		jwt.WithSubject("global:default:hello:hello:hello:example"))
	for _, server := range s.servers {
		keys, claims := s.publishedKeys(server), jwt.MapClaims{}
		_, err := parser.ParseWithClaims(string(signed), claims, func(token *jwt.Token) (any, error) {
			if key := keys[fmt.Sprint(token.Header["kid"])]; key != nil {
				return key, nil
			}
			return nil, fmt.Errorf("%s does not publish the token's key", server.address)
		})
		must.NoError(t, err)
		must.StrContains(t, files[0], "/"+fmt.Sprint(claims["nomad_allocation_id"])+"/")
	}
}

func (s *site) refuseStrangers() {
	for setting, want := range map[string]string{
		"BERTH_TOKEN=":                         "Permission denied",
		"BERTH_CLIENT_CERT= BERTH_CLIENT_KEY=": "-client-cert",
		"BERTH_CACERT=":                        "-ca-cert",
		"BERTH_TLS_SERVER_NAME=":               "-tls-server-name",
		"BERTH_ADDR=http://10.99.0.11:4646":    "https://",
	} {
		must.StrContains(s.t, s.workstation.fails(setting+" berth job status"), want)
	}
	s.workstation.sh("BERTH_CACERT= berth job status -ca-path .; BERTH_CACERT= berth job status -tls-skip-verify")
}

func (s *site) refuseWrongRoles() {
	t, desk, server := s.t, s.workstation, s.servers[0]
	must.StrContains(t, s.client.fails("berth agent -config /etc/berth.d -server -insecure -data-dir other"), "not a server's certificate")

	// An agent makes that check of itself. The servers must not depend on it.
	guard := func(role string) rpc.Guard { return tlsconf.NodeGuard(func() *tls.Config { return s.callerTLS(role) }) }
	address := server.address + ":4647"
	member := &rpc.Member{ID: "x", Name: "x", Address: labAddress + ":4647", Region: "global", FeatureLevel: 1}
	for want, client := range map[string]*rpc.Client{
		"its certificate is not a server's": rpc.NewPeerClient(address, guard("client")),
		"only a server may":                 rpc.NewClient([]string{address}, guard("client")),
	} {
		_, err := rpc.Join.Call(t.Context(), client, member)
		client.Close()
		must.Error(t, err)
		eventuallyShows(t, want, func() string { return err.Error() + server.agent.output() })
	}
	asNode := rpc.NewClient([]string{s.servers[1].address + ":4647"}, guard("cli"))
	defer asNode.Close()
	_, err := rpc.Heartbeat.Call(t.Context(), asNode, &rpc.Credentials{})
	must.Error(t, err)
	eventuallyShows(t, "not a client's certificate", s.servers[1].agent.output)
	must.StrNotContains(t, desk.sh("berth operator raft list-peers"), member.Address)

	simulate := "berth node simulate -count 1 -passive -servers " + address
	must.StrContains(t, desk.fails(simulate), "not a node's certificate")
	desk.sh(simulate + " -client-cert global-client-nomad.pem -client-key global-client-nomad-key.pem")
}

// served returns the serial numbers of the certificates on a server's two ports.
func (s *site) served(server *machine) (serials string) {
	for _, port := range []string{":4646", ":4647"} {
		conn, err := tls.Dial("tcp", server.address+port, s.callerTLS("client"))
		must.NoError(s.t, err)
		serials += conn.ConnectionState().PeerCertificates[0].SerialNumber.String() + " "
		conn.Close()
	}
	return serials
}

func (s *site) renewCertificate() {
	t, server := s.t, s.servers[0]
	old := s.served(server)
	info := s.workstation.sh(`mkdir renewed; cd renewed
		berth tls cert create -server -ca ../nomad-agent-ca.pem -key ../nomad-agent-ca-key.pem >/dev/null
		scp global-server-nomad.pem global-server-nomad-key.pem root@` + server.address + `:
		berth tls cert info global-server-nomad.pem`)
	serial := strings.Fields(info)[3]

	server.sh("mv global-server-nomad.pem /etc/berth.d/") // without its key
	must.NoError(t, server.agent.cmd.Process.Signal(syscall.SIGHUP))
	eventuallyShows(t, "keeping the running certificates", server.agent.output)
	must.Eq(t, old, s.served(server))

	server.sh("mv global-server-nomad-key.pem /etc/berth.d/")
	must.NoError(t, server.agent.cmd.Process.Signal(syscall.SIGHUP))
	eventuallyShows(t, serial+" "+serial, func() string { return s.served(server) })
	s.workstation.sh("berth job status hello")
	must.StrNotContains(t, server.agent.output(), "restart the agent")
}
