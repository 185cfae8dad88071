package tlsconf

import (
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"testing"
	"time"

	"github.com/shoenig/test/must"

	"github.com/berth-scheduler/berth/internal/testenv"
	"github.com/berth-scheduler/berth/internal/transport/rpc"
)

type testCA struct {
	*Issued
	t    *testing.T
	file string
}

func newTestCA(t *testing.T, domains ...string) *testCA {
	ca, err := NewCA(pkix.Name{CommonName: "test"}, time.Now().Add(1000*day), domains)
	must.NoError(t, err)
	file, _ := save(t, ca)
	return &testCA{ca, t, file}
}

func save(t *testing.T, issued *Issued) (certFile, keyFile string) {
	dir := t.TempDir()
	certFile = filepath.Join(dir, "cert.pem")
	keyFile = filepath.Join(dir, "key.pem")
	must.NoError(t, issued.Save(certFile, keyFile))
	return certFile, keyFile
}

func (ca *testCA) issue(r Request) Settings {
	issued, err := ca.Issue(r)
	must.NoError(ca.t, err)
	settings := Settings{RPC: true, CAFile: ca.file}
	settings.CertFile, settings.KeyFile = save(ca.t, issued)
	return settings
}

func request(role Role, names ...string) Request {
	return Request{Role: role, Region: "global", DNSNames: names, NotAfter: time.Now().Add(365 * day)}
}

func load(t *testing.T, settings Settings, role Role) *Keeper {
	keeper, err := Load(settings, role, "global")
	must.NoError(t, err)
	return keeper
}

// unchecked skips the check of its own role that an agent makes at start.
func unchecked(t *testing.T, settings Settings) *Keeper {
	settings.RPC = false
	return load(t, settings, Client)
}

func handshake(t *testing.T, dialer, listener rpc.Guard) (isServer bool, errDial, errAccept error) {
	port, err := net.Listen("tcp", "127.0.0.1:0")
	must.NoError(t, err)
	defer port.Close()
	near, err := net.Dial("tcp", port.Addr().String())
	must.NoError(t, err)
	defer near.Close()
	far, err := port.Accept()
	must.NoError(t, err)
	defer far.Close()
	dialled := make(chan error)
	go func() {
		_, err := dialer.Connect(t.Context(), near)
		dialled <- err
	}()
	_, isServer, errAccept = listener.Accept(t.Context(), far)
	return isServer, <-dialled, errAccept
}

func TestServerAdmitsByRole(t *testing.T) {
	ca := newTestCA(t)
	server := load(t, ca.issue(request(Server)), Server)
	foreign, elsewhere := newTestCA(t).issue(request(Server)), request(Server)
	foreign.CAFile = ca.file
	elsewhere.Region = "east"
	for name, c := range map[string]struct {
		peer     Settings
		isServer bool
		refusal  string
	}{
		"server":            {peer: ca.issue(request(Server)), isServer: true},
		"client":            {peer: ca.issue(request(Client))},
		"client's wildcard": {peer: ca.issue(request(Client, "*.global.nomad"))},
		"CLI":               {peer: ca.issue(request(CLI)), refusal: "not a client's certificate"},
		"CLI's wildcard":    {peer: ca.issue(request(CLI, "*.global.nomad")), refusal: "not a client's certificate"},
		"another region":    {peer: ca.issue(elsewhere), refusal: "server.east.nomad"},
		"another CA":        {peer: foreign, refusal: "unknown authority"},
	} {
		t.Run(name, func(t *testing.T) {
			isServer, _, err := handshake(t, unchecked(t, c.peer), server)
			must.Eq(t, c.isServer, isServer)
			if c.refusal == "" {
				must.NoError(t, err)
			} else {
				must.ErrorContains(t, err, c.refusal)
			}
		})
	}
	anonymous, err := Caller{CAFile: ca.file, ServerName: Server.Name("global")}.Config()
	must.NoError(t, err)
	_, _, err = handshake(t, NodeGuard(func() *tls.Config { return anonymous }), server)
	must.ErrorContains(t, err, "didn't provide a certificate")
}

func TestNodeDialsOnlyServers(t *testing.T) {
	ca := newTestCA(t)
	node := NodeGuard(load(t, ca.issue(request(Client)), Client).ToServer)
	impostors := []Settings{ca.issue(request(Client)), ca.issue(request(Client, "*.global.nomad")), newTestCA(t).issue(request(Server))}
	for _, impostor := range impostors {
		_, err, _ := handshake(t, node, unchecked(t, impostor))
		must.ErrorContains(t, err, "certificate")
	}
}

func TestBadFilesAreRefusedAndKeepTheOld(t *testing.T) {
	ca := newTestCA(t)
	good := ca.issue(request(Server))
	expired, err := sign(&x509.Certificate{DNSNames: []string{Server.Name("global")}, NotAfter: time.Now().Add(-time.Minute)}, ca.Issued)
	must.NoError(t, err)
	keeper := load(t, good, Server)
	running := keeper.Certificate()
	with := func(change func(*Settings)) Settings {
		settings := good
		change(&settings)
		return settings
	}
	for want, settings := range map[string]Settings{
		"not a server's certificate": ca.issue(request(Client)),
		"expired at":                 with(func(s *Settings) { s.CertFile, s.KeyFile = save(t, expired) }),
		"is not the key of":          with(func(s *Settings) { s.KeyFile = ca.issue(request(Server)).KeyFile }),
		"fails the check against":    with(func(s *Settings) { s.CAFile = newTestCA(t).file }),
		"holds no certificate":       with(func(s *Settings) { s.CAFile = s.KeyFile }),
		"no such file":               with(func(s *Settings) { s.CertFile += ".gone" }),
	} {
		must.ErrorContains(t, keeper.Reload(settings), want)
		must.EqOp(t, running, keeper.Certificate())
	}
}

func TestReloadChangesTheAuthority(t *testing.T) {
	old, next := newTestCA(t), newTestCA(t)
	server := load(t, old.issue(request(Server)), Server)
	node := load(t, next.issue(request(Client)), Client)
	_, err, _ := handshake(t, node, server)
	must.Error(t, err)
	must.NoError(t, server.Reload(next.issue(request(Server))))
	_, errDial, errAccept := handshake(t, node, server)
	must.NoError(t, errDial)
	must.NoError(t, errAccept)
}

func TestExpiring(t *testing.T) {
	keeper := load(t, newTestCA(t).issue(request(Server)), Server)
	for days, want := range map[int]int{0: 0, 330: 0, 340: 1, 990: 2} {
		must.Len(t, want, keeper.Expiring(time.Now().AddDate(0, 0, days)))
	}
}

func TestIssueRefusesWhatWouldMislead(t *testing.T) {
	ca := newTestCA(t, "example.test")
	for want, r := range map[string]Request{
		"act as a server":   request(Client, "Server.global.nomad"),
		"act as a client":   request(CLI, "client.east.nomad"),
		"is not a DNS name": request(Server, "../x"),
		"is an IP address":  request(Server, "10.0.0.1"),
		"cannot sign":       request(Server, "berth.example.org"),
	} {
		_, err := ca.Issue(r)
		must.ErrorContains(t, err, want)
	}
	long := request(Server, "berth.example.test")
	long.NotAfter = time.Now().Add(2000 * day)
	must.Eq(t, ca.Certificate.NotAfter, load(t, ca.issue(long), Server).Certificate().NotAfter)
}

func TestSaveReplacesNothing(t *testing.T) {
	ca := newTestCA(t)
	certFile, keyFile := save(t, ca.Issued)
	info, err := os.Stat(keyFile)
	must.NoError(t, err)
	must.Eq(t, 0o600, info.Mode())
	other := newTestCA(t)
	must.ErrorContains(t, other.Save(certFile, keyFile+".new"), "exists already")
	must.ErrorContains(t, other.Save(certFile+".new", keyFile), "exists already")
	must.FileNotExists(t, certFile+".new")
	kept, err := ReadCA(certFile, keyFile)
	must.NoError(t, err)
	must.True(t, kept.Certificate.Equal(ca.Certificate))
}

func TestNomadsCertificatesWork(t *testing.T) {
	nomad := testenv.Program(t, "nomad")
	if !testenv.Isolate(t) {
		return
	}
	t.Chdir(t.TempDir())
	t.Setenv("CHECKPOINT_DISABLE", "1")
	for _, args := range [][]string{{"tls", "ca", "create"}, {"tls", "cert", "create", "-server"}, {"tls", "cert", "create", "-client"}} {
		must.NoError(t, exec.Command(nomad, args...).Run())
	}
	keeper := func(role Role) *Keeper {
		stem := "global-" + string(role) + "-nomad"
		return load(t, Settings{HTTP: true, RPC: true, CAFile: "nomad-agent-ca.pem", CertFile: stem + ".pem", KeyFile: stem + "-key.pem"}, role)
	}
	for _, role := range []Role{Server, Client} {
		isServer, errDial, errAccept := handshake(t, keeper(role), keeper(Server))
		must.NoError(t, errDial)
		must.NoError(t, errAccept)
		must.Eq(t, role == Server, isServer)
	}
	ca, err := ReadCA("nomad-agent-ca.pem", "nomad-agent-ca-key.pem")
	must.NoError(t, err)
	_, err = ca.Issue(request(CLI))
	must.NoError(t, err)
}
