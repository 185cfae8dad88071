package client

import (
	"crypto/tls"
	"crypto/x509"
	"errors"
	"net/http"
	"strings"
)

// plainToTLS is how Go's server answers HTTP on a port for HTTPS.
const plainToTLS = "Client sent an HTTP request to an HTTPS server."

// tlsRemedy says what to do about a failed handshake, or nothing for other errors.
func tlsRemedy(err error) string {
	_, wrongName := errors.AsType[x509.HostnameError](err)
	_, untrusted := errors.AsType[*tls.CertificateVerificationError](err)
	switch {
	case wrongName:
		return "Give a name from the agent's certificate with -tls-server-name or BERTH_TLS_SERVER_NAME"
	case untrusted:
		return "Name the CA of the agent's certificate with -ca-cert or BERTH_CACERT"
	case errors.Is(err, http.ErrSchemeMismatch):
		return "The agent does not use TLS: start its address with http://"
	case err != nil && strings.Contains(err.Error(), "remote error: tls:"): // alerts have no exported type
		return "Show a certificate from the agent's CA with -client-cert and -client-key, or BERTH_CLIENT_CERT and BERTH_CLIENT_KEY"
	}
	return ""
}
