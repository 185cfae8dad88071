package resolver

import (
	"fmt"
	"net/netip"
	"os"
	"path/filepath"
	"testing"

	"github.com/shoenig/test/must"
)

func TestSubstitutes(t *testing.T) {
	dir := t.TempDir()
	hostFile = filepath.Join(dir, "host")
	upstreamFile = filepath.Join(dir, "upstream")
	for _, c := range []struct{ host, upstream, want string }{
		{"nameserver 10.0.0.2", "nameserver 10.0.0.3", "[]"},
		{"nameserver 127.0.0.53", "nameserver 10.0.0.3\nnameserver ::1", "[10.0.0.3]"},
		{"nameserver 127.0.0.53", "nameserver 127.0.2.1", "[127.0.0.11]"},
		{"nameserver 127.0.0.1\nnameserver ::1", "nameserver 10.0.0.3", "[127.0.0.11]"},
		{"nameserver 10.0.0.2\nnameserver fe80::1%eth0\nnameserver 10.0.0.4", "", "[10.0.0.2 127.0.0.11 10.0.0.4]"},
	} {
		must.NoError(t, os.WriteFile(hostFile, []byte(c.host), 0o600))
		must.NoError(t, os.WriteFile(upstreamFile, []byte(c.upstream), 0o600))
		must.Eq(t, c.want, fmt.Sprint(Substitutes(netip.MustParseAddr("127.0.0.11"))), must.Sprint(c))
	}
}

func TestOverKeepsWhatTheJobLeavesOut(t *testing.T) {
	host := Parse([]byte("# comment\nnameserver 10.0.0.2\nsearch host.example\noptions ndots:2\n"))
	own := Config{Searches: []string{"a.example", "b.example"}}
	must.Eq(t, "nameserver 10.0.0.2\nsearch a.example b.example\noptions ndots:2\n", own.Over(host).String())
}
