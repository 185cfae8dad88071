package tlsconf

import (
	"cmp"
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"slices"
	"sync/atomic"
	"time"
)

// Settings are an agent's tls block.
type Settings struct {
	HTTP, RPC                 bool
	CAFile, CertFile, KeyFile string
	VerifyHTTPSClient         bool
	MinVersion                uint16   // zero means TLS 1.2
	CipherSuites              []uint16 // of TLS 1.2; nil means Go's choice
}

// Keeper holds an agent's certificate and the CAs that it trusts. Each
// new connection uses what was loaded last. It is an rpc.Guard.
type Keeper struct {
	role    Role
	region  string
	current atomic.Pointer[material]
}

type material struct {
	settings Settings
	pair     *keyPair
	roots    *x509.CertPool
	// path leads from the certificate to its CA, where that was checked.
	path []*x509.Certificate
}

// Load reads the files of an agent, and checks that its peers would accept them.
func Load(settings Settings, role Role, region string) (*Keeper, error) {
	k := &Keeper{role: role, region: region}
	if err := k.Reload(settings); err != nil {
		return nil, err
	}
	return k, nil
}

// Reload is Load again. After an error, the keeper is as it was.
func (k *Keeper) Reload(settings Settings) error {
	pair, err := readKeyPair(settings.CertFile, settings.KeyFile)
	if err != nil {
		return err
	}
	var cas []*x509.Certificate
	if settings.CAFile != "" {
		cas, err = ReadCertificates(settings.CAFile)
		if err != nil {
			return err
		}
	}
	loaded := &material{settings: settings, pair: pair, roots: poolOf(cas), path: pair.chain}
	if settings.RPC { // for HTTPS alone, any certificate will do
		if err := k.checkForRPC(loaded); err != nil {
			return fmt.Errorf("%s cannot serve this agent: %w; make one with `berth tls cert create -%s -region %s`",
				settings.CertFile, err, k.role, k.region)
		}
	}
	k.current.Store(loaded)
	return nil
}

func (k *Keeper) checkForRPC(m *material) (err error) {
	if err := k.role.require(m.pair.Leaf, k.region); err != nil {
		return err
	}
	usages := []x509.ExtKeyUsage{x509.ExtKeyUsageClientAuth}
	if k.role == Server || m.settings.HTTP {
		usages = append(usages, x509.ExtKeyUsageServerAuth)
	}
	for _, usage := range usages {
		m.path, err = verify(m.pair.chain, m.roots, usage)
		if err != nil {
			return fmt.Errorf("it fails the check against %s (%w)", m.settings.CAFile, err)
		}
	}
	return nil
}

// Settings returns what was loaded last.
func (k *Keeper) Settings() Settings { return k.current.Load().settings }

// Certificate returns the agent's own.
func (k *Keeper) Certificate() *x509.Certificate { return k.current.Load().pair.Leaf }

// Expiring returns those of the agent's certificate and its issuers that are in
// the last tenth of their lives, and in their last 30 days.
func (k *Keeper) Expiring(now time.Time) []*x509.Certificate {
	return slices.DeleteFunc(slices.Clone(k.current.Load().path), func(cert *x509.Certificate) bool {
		return cert.NotAfter.Sub(now) > min(cert.NotAfter.Sub(cert.NotBefore)/10, 30*day)
	})
}

func (m *material) config() *tls.Config {
	return &tls.Config{
		Certificates: []tls.Certificate{m.pair.Certificate},
		ClientCAs:    m.roots,
		MinVersion:   cmp.Or(m.settings.MinVersion, tls.VersionTLS12),
		CipherSuites: m.settings.CipherSuites,
		// A resumed session would outlive the CA that admitted it.
		SessionTicketsDisabled: true,
	}
}

// HTTPS returns the configuration of the API's listeners.
func (k *Keeper) HTTPS() *tls.Config {
	return &tls.Config{GetConfigForClient: func(*tls.ClientHelloInfo) (*tls.Config, error) {
		m := k.current.Load()
		config := m.config()
		if m.settings.VerifyHTTPSClient {
			config.ClientAuth = tls.RequireAndVerifyClientCert
		}
		return config, nil
	}}
}

// ToServer returns the configuration of one connection to a server's RPC port.
func (k *Keeper) ToServer() *tls.Config {
	m := k.current.Load()
	config := m.config()
	config.RootCAs = m.roots
	config.ServerName = Server.Name(k.region)
	config.VerifyConnection = func(state tls.ConnectionState) error { // the check of ServerName allows wildcards
		return Server.require(state.PeerCertificates[0], k.region)
	}
	return config
}
