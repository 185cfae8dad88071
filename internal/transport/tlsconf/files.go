package tlsconf

import (
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"fmt"
	"time"

	"github.com/berth-scheduler/berth/internal/base/textfile"
)

const certificateBlock = "CERTIFICATE"

// ReadCertificates returns the certificates in a PEM file, which has at least one.
func ReadCertificates(path string) ([]*x509.Certificate, error) {
	rest, err := textfile.Read(path)
	if err != nil {
		return nil, fmt.Errorf("cannot read the certificate: %w", err)
	}
	var certs []*x509.Certificate
	for {
		var block *pem.Block
		block, rest = pem.Decode(rest)
		if block == nil {
			break
		}
		if block.Type != certificateBlock {
			continue
		}
		cert, err := x509.ParseCertificate(block.Bytes)
		if err != nil {
			return nil, fmt.Errorf("%s is damaged: %w", path, err)
		}
		certs = append(certs, cert)
	}
	if len(certs) == 0 {
		return nil, fmt.Errorf("%s holds no certificate: name a PEM file with the line -----BEGIN CERTIFICATE-----", path)
	}
	return certs, nil
}

func poolOf(certs []*x509.Certificate) *x509.CertPool {
	pool := x509.NewCertPool()
	for _, cert := range certs {
		pool.AddCert(cert)
	}
	return pool
}

// keyPair is a certificate that is valid now, any intermediates, and its key.
type keyPair struct {
	tls.Certificate
	chain []*x509.Certificate
}

func readKeyPair(certFile, keyFile string) (*keyPair, error) {
	chain, err := ReadCertificates(certFile)
	if err != nil {
		return nil, err
	}
	key, err := textfile.Read(keyFile)
	if err != nil {
		return nil, fmt.Errorf("cannot read the key: %w", err)
	}
	var encoded []byte
	for _, cert := range chain {
		encoded = append(encoded, encodeCertificate(cert.Raw)...)
	}
	pair, err := tls.X509KeyPair(encoded, key)
	if err != nil {
		return nil, fmt.Errorf("%s is not the key of %s (%w): name the unencrypted key that was made with the certificate",
			keyFile, certFile, err)
	}
	switch now, leaf := time.Now(), chain[0]; {
	case now.After(leaf.NotAfter):
		return nil, fmt.Errorf("%s expired at %s: replace it", certFile, leaf.NotAfter.Format(time.RFC3339))
	case now.Before(leaf.NotBefore):
		return nil, fmt.Errorf("%s is not valid until %s: check this host's clock", certFile, leaf.NotBefore.Format(time.RFC3339))
	}
	return &keyPair{pair, chain}, nil
}

func encodeCertificate(der []byte) []byte {
	return pem.EncodeToMemory(&pem.Block{Type: certificateBlock, Bytes: der})
}

// verify returns a path from the first of chain to one of roots.
func verify(chain []*x509.Certificate, roots *x509.CertPool, usage x509.ExtKeyUsage) ([]*x509.Certificate, error) {
	if len(chain) == 0 {
		return nil, errors.New("there is no certificate")
	}
	paths, err := chain[0].Verify(x509.VerifyOptions{Roots: roots, Intermediates: poolOf(chain[1:]), KeyUsages: []x509.ExtKeyUsage{usage}})
	if err != nil {
		return nil, err
	}
	return paths[0], nil
}
