package tlsconf

import (
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"os"
	"path/filepath"
)

// Caller is how a command secures its connections. The zero value trusts the
// system's CAs and shows no certificate.
type Caller struct {
	CAFile, CADir     string // CAFile outranks CADir
	CertFile, KeyFile string
	ServerName        string
	SkipVerify        bool
}

// Config reads the caller's files.
func (c Caller) Config() (*tls.Config, error) {
	roots, err := c.roots()
	if err != nil {
		return nil, err
	}
	config := &tls.Config{RootCAs: roots, ServerName: c.ServerName, InsecureSkipVerify: c.SkipVerify, MinVersion: tls.VersionTLS12}
	if c.CertFile == "" && c.KeyFile == "" {
		return config, nil
	}
	if c.CertFile == "" || c.KeyFile == "" {
		return nil, errors.New("a certificate needs its key: give both -client-cert and -client-key")
	}
	pair, err := readKeyPair(c.CertFile, c.KeyFile)
	if err != nil {
		return nil, err
	}
	config.Certificates = []tls.Certificate{pair.Certificate}
	return config, nil
}

// AsNode is Config for a server's RPC port, in the region that the certificate names.
func (c Caller) AsNode() (*tls.Config, error) {
	config, err := c.Config()
	if err != nil {
		return nil, err
	}
	for _, pair := range config.Certificates {
		for _, name := range pair.Leaf.DNSNames {
			if role, region, ok := parseRoleName(name); ok && role != CLI {
				if config.ServerName == "" {
					config.ServerName = Server.Name(region)
				}
				return config, nil
			}
		}
	}
	return nil, fmt.Errorf("%s is not a node's certificate: make one with `berth tls cert create -client`", c.CertFile)
}

func (c Caller) roots() (*x509.CertPool, error) {
	switch {
	case c.CAFile != "":
		certs, err := ReadCertificates(c.CAFile)
		return poolOf(certs), err
	case c.CADir == "":
		return nil, nil
	}
	entries, err := os.ReadDir(c.CADir)
	if err != nil {
		return nil, fmt.Errorf("cannot read the certificate authorities: %w", err)
	}
	var all []*x509.Certificate
	for _, entry := range entries {
		certs, _ := ReadCertificates(filepath.Join(c.CADir, entry.Name())) // keys and other files may lie here too
		all = append(all, certs...)
	}
	if len(all) == 0 {
		return nil, fmt.Errorf("no file in %s holds a PEM certificate that can be read", c.CADir)
	}
	return poolOf(all), nil
}
