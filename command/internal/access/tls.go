package access

import (
	"cmp"
	"crypto/rand"
	"crypto/x509"
	"crypto/x509/pkix"
	"errors"
	"fmt"
	"io/fs"
	"net/netip"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/berth-scheduler/berth/command/internal/cli"
	"github.com/berth-scheduler/berth/internal/transport/tlsconf"
	structs "github.com/berth-scheduler/berth/nomad-structs"
)

const longestValidityDays = 100 * 365

func TLSCommand() *cobra.Command {
	return cli.NewGroup("tls", "Make and inspect certificates",
		cli.NewGroup("ca", "Work with a certificate authority", newCACreateCommand(),
			newCertificateInfoCommand("a certificate authority", "ca info nomad-agent-ca.pem")),
		cli.NewGroup("cert", "Work with the certificates of agents and commands", newCertCreateCommand(),
			newCertificateInfoCommand("a certificate", "cert info global-server-nomad.pem")),
	)
}

func expiryAfter(cmd *cobra.Command, days int) (time.Time, error) {
	if days < 1 || days > longestValidityDays {
		return time.Time{}, cli.UsageError(cmd, "-days must be from 1 to %d", longestValidityDays)
	}
	return time.Now().AddDate(0, 0, days), nil
}

// saveIssued writes STEM.pem and STEM-key.pem in the working directory.
func saveIssued(cmd *cobra.Command, issued *tlsconf.Issued, stem string) error {
	if err := issued.Save(stem+".pem", stem+"-key.pem"); err != nil {
		return err
	}
	p := &cli.Printer{Out: cmd.OutOrStdout()}
	p.Linef("==> Certificate saved to %s.pem, valid until %s", stem, cli.Timestamp(issued.Certificate.NotAfter))
	p.Linef("==> Key saved to %s-key.pem", stem)
	return nil
}

type authorityRequest struct {
	days        int
	domain      string
	more        []string
	constrained bool
	subject     pkix.Name
}

func newCACreateCommand() *cobra.Command {
	var r authorityRequest
	cmd := &cobra.Command{
		Use:   "create",
		Short: "Make a certificate authority",
		Long: `Make a certificate authority, as nomad-agent-ca.pem and nomad-agent-ca-key.pem in
the working directory. Whoever has the key can act as a server: no agent needs it.`,
		Example: `berth tls ca create
berth tls ca create -name-constraint -additional-domain example.com`,
		Args:              cli.Takes(0, 0),
		ValidArgsFunction: cobra.NoFileCompletions,
		RunE:              func(cmd *cobra.Command, _ []string) error { return r.run(cmd) },
	}
	flags := cmd.Flags()
	flags.IntVar(&r.days, "days", 5*365, "Make it valid for this `number` of days")
	flags.StringVar(&r.domain, "domain", tlsconf.Domain, "The `domain` that starts the files' names")
	flags.BoolVar(&r.constrained, "name-constraint", false,
		"Let it sign only localhost and names under nomad, -domain and -additional-domain")
	flags.StringArrayVar(&r.more, "additional-domain", nil, "Allow this `domain` too (repeatable)")
	flags.StringVar(&r.subject.CommonName, "common-name", "", "The subject's common `name`")
	for name, part := range map[string]*[]string{
		"country": &r.subject.Country, "province": &r.subject.Province, "locality": &r.subject.Locality,
		"street-address": &r.subject.StreetAddress, "postal-code": &r.subject.PostalCode,
		"organization": &r.subject.Organization, "organizational-unit": &r.subject.OrganizationalUnit,
	} {
		flags.StringArrayVar(part, name, nil, "The subject's "+strings.ReplaceAll(name, "-", " ")+", as `text`")
	}
	return cmd
}

func (r *authorityRequest) run(cmd *cobra.Command) error {
	notAfter, err := expiryAfter(cmd, r.days)
	if err != nil {
		return err
	}
	var domains []string
	switch {
	case r.domain == "" || strings.ContainsAny(r.domain, `/\`):
		return cli.UsageError(cmd, "-domain takes a DNS name, not %q", r.domain)
	case r.constrained:
		domains = append(r.more, r.domain)
	case len(r.more) > 0:
		return cli.UsageError(cmd, "-additional-domain needs -name-constraint; without that, every domain is allowed")
	}
	// A CA and its successor are trusted side by side, so each gets its own name.
	r.subject.CommonName = cmp.Or(r.subject.CommonName, "Berth Agent CA "+rand.Text()[:8])
	ca, err := tlsconf.NewCA(r.subject, notAfter, domains)
	if err != nil {
		return err
	}
	return saveIssued(cmd, ca, r.domain+"-agent-ca")
}

type certificateRequest struct {
	tlsconf.Request
	days            int
	domain          string
	caFile, keyFile string
	addresses       []string
}

var certificateRoles = map[tlsconf.Role]string{
	tlsconf.Server: "For a server, with or without a client. Its holder has all of the cluster's state",
	tlsconf.Client: "For a client",
	tlsconf.CLI:    "For commands and other callers of the HTTP API",
}

func newCertCreateCommand() *cobra.Command {
	var r certificateRequest
	cmd := &cobra.Command{
		Use:   "create",
		Short: "Make a certificate for a server, a client or commands",
		Long: `Make a certificate, as REGION-ROLE-nomad.pem and REGION-ROLE-nomad-key.pem in the
working directory. It names its role and localhost, and may serve many hosts.`,
		Example: `berth tls cert create -server -additional-ipaddress 10.0.0.1
berth tls cert create -client -region east`,
		Args:              cli.Takes(0, 0),
		ValidArgsFunction: cobra.NoFileCompletions,
		RunE:              func(cmd *cobra.Command, _ []string) error { return r.run(cmd) },
	}
	flags := cmd.Flags()
	for role, usage := range certificateRoles {
		flags.Bool(string(role), false, usage)
	}
	flags.StringVar(&r.Region, "region", structs.DefaultRegion, "The cluster's `region`")
	flags.IntVar(&r.days, "days", 365, "Make it valid for this `number` of days, or until the CA expires")
	flags.StringVar(&r.domain, "domain", tlsconf.Domain, "The `domain` in the files' names, under which the role is named too")
	flags.StringVar(&r.caFile, "ca", "", "The CA's certificate `file`, in place of DOMAIN-agent-ca.pem")
	flags.StringVar(&r.keyFile, "key", "", "The CA's key `file`, in place of DOMAIN-agent-ca-key.pem")
	flags.StringArrayVar(&r.DNSNames, "additional-dnsname", nil, "Make it valid for this `name` too (repeatable)")
	flags.StringArrayVar(&r.addresses, "additional-ipaddress", nil, "Make it valid for this `address` too (repeatable)")
	return cmd
}

func (r *certificateRequest) run(cmd *cobra.Command) error {
	if err := r.complete(cmd); err != nil {
		return err
	}
	ca, err := tlsconf.ReadCA(cmp.Or(r.caFile, r.domain+"-agent-ca.pem"), cmp.Or(r.keyFile, r.domain+"-agent-ca-key.pem"))
	if errors.Is(err, fs.ErrNotExist) {
		return fmt.Errorf("%w\nMake a CA with \"berth tls ca create\", or name one with -ca and -key", err)
	} else if err != nil {
		return err
	}
	issued, err := ca.Issue(r.Request)
	if err != nil {
		return err
	}
	return saveIssued(cmd, issued, fmt.Sprintf("%s-%s-%s", r.Region, r.Role, r.domain))
}

func (r *certificateRequest) complete(cmd *cobra.Command) (err error) {
	chosen := 0
	for role := range certificateRoles {
		if cmd.Flag(string(role)).Value.String() == "true" {
			r.Role = role
			chosen = chosen + 1
		}
	}
	if chosen != 1 {
		return cli.UsageError(cmd, "give one of -server, -client and -cli")
	}
	for _, written := range r.addresses {
		address, err := netip.ParseAddr(written)
		if err != nil {
			return cli.UsageError(cmd, "-additional-ipaddress takes an IP address, not %q", written)
		}
		r.Addresses = append(r.Addresses, address)
	}
	r.DNSNames = append(r.DNSNames, fmt.Sprintf("%s.%s.%s", r.Role, r.Region, r.domain))
	r.NotAfter, err = expiryAfter(cmd, r.days)
	return err
}

func newCertificateInfoCommand(what, example string) *cobra.Command {
	return &cobra.Command{
		Use:     "info FILE",
		Short:   "Show " + what,
		Example: "berth tls " + example,
		Args:    cli.Takes(1, 1),
		RunE: func(cmd *cobra.Command, args []string) error {
			certs, err := tlsconf.ReadCertificates(args[0])
			p := &cli.Printer{Out: cmd.OutOrStdout()}
			for i, cert := range certs {
				if i > 0 {
					p.Linef("")
				}
				p.Fields(describeCertificate(cert))
			}
			return err
		},
	}
}

func describeCertificate(cert *x509.Certificate) (t cli.Table) {
	expiry := cli.Timestamp(cert.NotAfter)
	if time.Now().After(cert.NotAfter) {
		expiry += " (expired)"
	}
	t.Add("Serial Number", cert.SerialNumber)
	t.Add("Issuer CN", cert.Issuer.CommonName)
	t.Add("Common Name", cert.Subject)
	t.Add("Expiry Date", expiry)
	if cert.IsCA {
		t.Add("Permitted DNS Domains", cmp.Or(strings.Join(cert.PermittedDNSDomains, " "), "<any>"))
		return t
	}
	t.Add("DNS Names", strings.Join(cert.DNSNames, " "))
	t.Add("IP Addresses", strings.Trim(fmt.Sprint(cert.IPAddresses), "[]"))
	return t
}
