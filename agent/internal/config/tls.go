package config

import (
	"crypto/tls"
	"fmt"
	"slices"
	"strings"

	"github.com/berth-scheduler/berth/internal/spec/document"
	"github.com/berth-scheduler/berth/internal/spec/document/rule"
)

func (c *Config) tlsKeys() rule.Keys {
	return rule.Keys{
		"http":                rule.Bool(&c.TLS.HTTP),
		"rpc":                 rule.Bool(&c.TLS.RPC),
		"ca_file":             rule.Set(&c.TLS.CAFile, parsePath),
		"cert_file":           rule.Set(&c.TLS.CertFile, parsePath),
		"key_file":            rule.Set(&c.TLS.KeyFile, parsePath),
		"verify_https_client": rule.Bool(&c.TLS.VerifyHTTPSClient),
		"tls_min_version":     rule.Set(&c.TLS.MinVersion, parseTLSVersion),
		"verify_server_hostname": func(d *rule.Decoder, key string, v document.Value) {
			rule.Parsed(rule.ParseBool, func(verify bool) {
				if !verify {
					d.Warnf(key, v.At, "%s = false has no effect: the role in a certificate is always checked", key)
				}
			})(d, key, v)
		},
		"tls_cipher_suites": rule.Set(&c.TLS.CipherSuites, parseCipherSuites),
		"rpc_upgrade_mode": always("false",
			"an agent with tls.rpc takes no connection in the clear; turn it on everywhere at once, which stops no task"),
	}.With(ignored("the safest suite that both sides have is chosen"), "tls_prefer_server_cipher_suites")
}

func parseCipherSuites(list string) (ids []uint16, err error) {
	safe := tls.CipherSuites()
	for name := range strings.FieldsSeq(strings.ReplaceAll(list, ",", " ")) {
		// Nomad's names for the ChaCha20 suites lack the hash.
		i := slices.IndexFunc(safe, func(suite *tls.CipherSuite) bool {
			return suite.Name == name || strings.HasSuffix(name, "POLY1305") && suite.Name == name+"_SHA256"
		})
		if i < 0 {
			return nil, fmt.Errorf("%q is not a safe suite, such as TLS_ECDHE_ECDSA_WITH_AES_256_GCM_SHA384: remove it", name)
		}
		ids = append(ids, safe[i].ID)
	}
	return ids, nil
}

func parseTLSVersion(name string) (uint16, error) {
	switch strings.ToLower(name) {
	case "tls12":
		return tls.VersionTLS12, nil
	case "tls13":
		return tls.VersionTLS13, nil
	}
	return 0, fmt.Errorf("%q is not one of tls12, tls13", name)
}

func (c *Config) checkTLS(d *rule.Decoder) {
	at, on := d.Origins["tls"], c.TLS.HTTP || c.TLS.RPC
	switch {
	case c.TLS.VerifyHTTPSClient && !c.TLS.HTTP:
		d.Failf(d.Origins["tls.verify_https_client"], "tls.verify_https_client would check nobody: add http = true, or remove it")
	case !on && c.TLS.CertFile != "":
		d.Warnf("tls", at, "the tls block has no effect without http = true or rpc = true")
	case on && (c.TLS.CertFile == "" || c.TLS.KeyFile == ""):
		d.Failf(at, "the tls block needs cert_file and key_file: make them with `berth tls cert create`")
	case (c.TLS.RPC || c.TLS.VerifyHTTPSClient) && c.TLS.CAFile == "":
		d.Failf(at, "the tls block needs ca_file, to check its peers: make one with `berth tls ca create`")
	}
}

// missingProtection lists the settings that an address other than loopback needs, and that are off.
func (c *Config) missingProtection() (missing []string) {
	for _, setting := range []struct {
		key string
		on  bool
	}{{"tls.http", c.TLS.HTTP}, {"tls.rpc", c.TLS.RPC}, {"acl.enabled", c.ACL.Enabled}} {
		if !setting.on {
			missing = append(missing, setting.key)
		}
	}
	return missing
}
