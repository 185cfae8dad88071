package config

import (
	"fmt"
	"net/url"
	"time"

	"github.com/berth-scheduler/berth/internal/auth/identity"
	"github.com/berth-scheduler/berth/internal/spec/document/rule"
)

// minRotation keeps the leader from doing nothing but make keys.
const minRotation = time.Minute

const usualKeyFile = "/etc/berth.d/keyring.key"

// checkKeyFile spares a -dev agent whose state ends with it.
func (c *Config) checkKeyFile(d *rule.Decoder) {
	fleeting := c.Dev && c.DataDir == "" && c.Server.DataDir == ""
	if c.ACL.Enabled && c.Server.Keyring.KeyFile == "" && !c.insecure && !fleeting {
		d.Failf(d.Origins["acl.enabled"], "a server with ACLs needs keyring_key_file, "+
			"or its data and every snapshot give all secrets away: "+
			`run %s, copy that file to every server, back it up, and add keyring_key_file = %q to the server block. `+
			"An existing cluster takes it one server at a time. To go without, add the line insecure = true",
			identity.KeyFileCommand(usualKeyFile), usualKeyFile)
	}
}

func parseIssuer(issuer string) (string, error) {
	u, err := url.Parse(issuer)
	isWeb := err == nil && (u.Scheme == "https" || u.Scheme == "http") && u.Host != ""
	isPlain := isWeb && u.User == nil && u.RawQuery == "" && u.Fragment == ""
	if issuer != "" && !isPlain {
		return "", fmt.Errorf("%q is not a URL such as https://berth.example.com, without a query or a fragment", issuer)
	}
	return issuer, nil
}

func parseRotation(text string) (time.Duration, error) {
	age, err := time.ParseDuration(text)
	if err != nil || age < minRotation {
		return 0, fmt.Errorf("%q is not a duration of %v or more, such as 720h", text, minRotation)
	}
	return age, nil
}

func parseAlgorithm(name string) (string, error) {
	if name != identity.RS256 && name != identity.EdDSA {
		return "", fmt.Errorf("%q is not a signing algorithm: use %q or %q", name, identity.RS256, identity.EdDSA)
	}
	return name, nil
}
