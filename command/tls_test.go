package command

import (
	"strings"
	"testing"

	"github.com/shoenig/test/must"
)

func TestTLSCommands(t *testing.T) {
	t.Chdir(t.TempDir())
	for _, step := range []struct {
		line string
		code int
		want string
	}{
		{"cert create -server", 1, "berth tls ca create"},
		{"ca create -additional-domain example.com", 1, "needs -name-constraint"},
		{"ca create -days 0", 1, "-days must be"},
		{"ca create -name-constraint -additional-domain example.com -organization Acme", 0, "nomad-agent-ca-key.pem"},
		{"ca create", 1, "nomad-agent-ca.pem exists already"},
		{"ca info nomad-agent-ca.pem", 0, "example.com nomad localhost"},
		{"cert create -server -client", 1, "give one of"},
		{"cert create -server -additional-ipaddress host", 1, "takes an IP address"},
		{"cert create -server -region ../east", 1, "is not a DNS name"},
		{"cert create -server -region east -additional-dnsname a.example.com -additional-ipaddress 10.0.0.1", 0, "east-server-nomad-key.pem"},
		{"cert info east-server-nomad.pem", 0, "server.east.nomad localhost a.example.com\nIP Addresses  = 127.0.0.1 ::1 10.0.0.1"},
		{"cert info east-server-nomad-key.pem", 1, "holds no certificate"},
		{"cert create -cli -ca east-server-nomad.pem -key east-server-nomad-key.pem", 1, "not a certificate authority"},
		{"cert create -cli", 0, "global-cli-nomad.pem"},
	} {
		var output strings.Builder
		code := Run(t.Context(), strings.Fields("tls "+step.line), nil, &output, &output)
		must.StrContains(t, output.String(), step.want)
		must.Eq(t, step.code, code, must.Sprint(step.line))
	}
}
