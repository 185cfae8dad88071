package tlsconf

import (
	"crypto"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"errors"
	"fmt"
	"io/fs"
	"net/netip"
	"os"
	"regexp"
	"slices"
	"time"
)

const (
	day = 24 * time.Hour
	// clockSkew lets a host whose clock is behind use a new certificate at once.
	clockSkew = 5 * time.Minute
)

// Issued is a new certificate and its key.
type Issued struct {
	Certificate *x509.Certificate
	key         crypto.Signer
}

// NewCA makes a certificate authority. With domains, it can sign only
// names under those, the roles' names, and localhost.
func NewCA(subject pkix.Name, notAfter time.Time, domains []string) (*Issued, error) {
	if err := checkNames(domains); err != nil {
		return nil, err
	}
	template := &x509.Certificate{
		Subject: subject, NotAfter: notAfter, IsCA: true,
		KeyUsage: x509.KeyUsageCertSign | x509.KeyUsageCRLSign | x509.KeyUsageDigitalSignature,
	}
	if len(domains) > 0 {
		template.PermittedDNSDomains = distinct(slices.Concat(domains, []string{Domain, "localhost"}))
		template.PermittedDNSDomainsCritical = true
	}
	return sign(template, nil)
}

// ReadCA reads a certificate authority, to sign with it.
func ReadCA(certFile, keyFile string) (*Issued, error) {
	pair, err := readKeyPair(certFile, keyFile)
	if err != nil {
		return nil, err
	}
	key, ok := pair.PrivateKey.(crypto.Signer)
	if !ok || !pair.Leaf.IsCA {
		return nil, fmt.Errorf("%s is not a certificate authority: make one with `berth tls ca create`", certFile)
	}
	return &Issued{pair.Leaf, key}, nil
}

// Request describes a certificate, which is also valid for localhost.
type Request struct {
	Role      Role
	Region    string
	DNSNames  []string
	Addresses []netip.Addr
	NotAfter  time.Time // at most that of the CA
}

// Issue makes a certificate that the CA signs.
func (ca *Issued) Issue(r Request) (*Issued, error) {
	name := r.Role.Name(r.Region)
	template := &x509.Certificate{
		Subject: pkix.Name{CommonName: name}, DNSNames: distinct(slices.Concat([]string{name, "localhost"}, r.DNSNames)),
		NotAfter: r.NotAfter, KeyUsage: x509.KeyUsageDigitalSignature, ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageClientAuth},
	}
	if err := errors.Join(checkNames(template.DNSNames), r.checkRole()); err != nil {
		return nil, err
	}
	if r.NotAfter.After(ca.Certificate.NotAfter) {
		template.NotAfter = ca.Certificate.NotAfter
	}
	if r.Role != CLI {
		template.ExtKeyUsage = append(template.ExtKeyUsage, x509.ExtKeyUsageServerAuth)
		r.Addresses = append([]netip.Addr{netip.AddrFrom4([4]byte{127, 0, 0, 1}), netip.IPv6Loopback()}, r.Addresses...)
	}
	for _, address := range distinct(r.Addresses) {
		template.IPAddresses = append(template.IPAddresses, address.AsSlice())
	}
	issued, err := sign(template, ca)
	if err != nil {
		return nil, err
	}
	roots := poolOf([]*x509.Certificate{ca.Certificate})
	if _, err := verify([]*x509.Certificate{issued.Certificate}, roots, x509.ExtKeyUsageClientAuth); err != nil {
		return nil, fmt.Errorf("the CA cannot sign this certificate: %w", err)
	}
	return issued, nil
}

// checkRole keeps a further name from granting more than the role that was asked for.
func (r Request) checkRole() error {
	for _, name := range r.DNSNames {
		if role, _, ok := parseRoleName(name); ok && role != r.Role && role != CLI && r.Role != Server {
			return fmt.Errorf("the name %q would let the holder act as a %s: use -%s for that", name, role, role)
		}
	}
	return nil
}

var dnsName = regexp.MustCompile(`^(\*\.)?[\w-]+(\.[\w-]+)*$`)

func checkNames(names []string) error {
	for _, name := range names {
		if _, err := netip.ParseAddr(name); err == nil {
			return fmt.Errorf("%q is an IP address, and not a DNS name", name)
		}
		if !dnsName.MatchString(name) {
			return fmt.Errorf("%q is not a DNS name: use letters, digits, dashes and dots", name)
		}
	}
	return nil
}

func distinct[T comparable](values []T) (kept []T) {
	for _, value := range values {
		if !slices.Contains(kept, value) {
			kept = append(kept, value)
		}
	}
	return kept
}

// sign gives template a new key. Without a CA, that key signs it.
func sign(template *x509.Certificate, ca *Issued) (*Issued, error) {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return nil, err
	}
	if ca == nil {
		ca = &Issued{template, key}
	}
	template.NotBefore = time.Now().Add(-clockSkew)
	template.BasicConstraintsValid = true
	der, err := x509.CreateCertificate(rand.Reader, template, ca.Certificate, key.Public(), ca.key)
	if err != nil {
		return nil, err
	}
	cert, err := x509.ParseCertificate(der)
	return &Issued{cert, key}, err
}

// Save writes both files or neither, and replaces nothing.
func (i *Issued) Save(certFile, keyFile string) error {
	key, err := x509.MarshalPKCS8PrivateKey(i.key)
	if err != nil {
		return err
	}
	if err := create(certFile, 0o644, encodeCertificate(i.Certificate.Raw)); err != nil {
		return err
	}
	if err := create(keyFile, 0o600, pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: key})); err != nil {
		return errors.Join(err, os.Remove(certFile))
	}
	return nil
}

func create(path string, mode fs.FileMode, content []byte) error {
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, mode)
	if errors.Is(err, fs.ErrExist) {
		return fmt.Errorf("%s exists already: move it away, or work in another directory", path)
	}
	if err != nil {
		return err
	}
	_, err = file.Write(content)
	err = errors.Join(err, file.Sync(), file.Close())
	if err != nil {
		return errors.Join(err, os.Remove(path))
	}
	return nil
}
