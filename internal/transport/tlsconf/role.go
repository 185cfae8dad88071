// Package tlsconf makes, loads and checks the certificates of a cluster.
//
// A certificate's role is in its DNS names, which are Nomad's:
// server.REGION.nomad, client.REGION.nomad and cli.REGION.nomad.
package tlsconf

import (
	"crypto/x509"
	"fmt"
	"slices"
	"strings"
)

// Domain ends the name of every role.
const Domain = "nomad"

// Role is what a certificate's holder may act as.
type Role string

// The roles. A server may also act as a node.
const (
	Server Role = "server"
	Client Role = "client"
	CLI    Role = "cli"
)

// Name returns the DNS name that grants the role in a region.
func (r Role) Name(region string) string { return string(r) + "." + region + "." + Domain }

// grantedBy matches exactly, since one wildcard would grant every role.
func (r Role) grantedBy(cert *x509.Certificate, region string) bool {
	return slices.ContainsFunc(cert.DNSNames, func(name string) bool { return strings.EqualFold(name, r.Name(region)) })
}

func (r Role) require(cert *x509.Certificate, region string) error {
	if r.grantedBy(cert, region) {
		return nil
	}
	return fmt.Errorf("it is not a %s's certificate: it names %q, and not %q", r, cert.DNSNames, r.Name(region))
}

// parseRoleName is the inverse of Name.
func parseRoleName(name string) (role Role, region string, ok bool) {
	rest, inDomain := strings.CutSuffix(strings.ToLower(name), "."+Domain)
	first, region, _ := strings.Cut(rest, ".")
	role = Role(first)
	return role, region, inDomain && region != "" && slices.Contains([]Role{Server, Client, CLI}, role)
}
