package consensus

import (
	"os"
	"regexp"
	"testing"

	"github.com/shoenig/test/must"
)

// guarded has the versions whose faults this package guards against, and whose file layout and error texts it relies on.
var guarded = map[string]string{
	"github.com/hashicorp/raft":           "v1.7.2",
	"github.com/hashicorp/raft-boltdb/v2": "v2.3.1",
	"go.etcd.io/bbolt":                    "v1.5.1",
}

const beforeUpgrading = `the guards of this package were written for %s %s. Before you change that version here:
  1. Read the library's changes against each row of the table of Raft's guards, in the contributors' docs.
  2. Run: go test -race -count=5 ./internal/server/consensus ./internal/server
  3. Run: make storms chaos
  4. Run as root: go test ./e2e -run 'Disk|Upgrade'
Drop a guard only if its test passes without it.`

func TestTheGuardsMatchTheLibrariesVersions(t *testing.T) {
	goMod, err := os.ReadFile("../../../go.mod")
	must.NoError(t, err)
	for module, version := range guarded {
		var mentioned []string // a replace line would be a second mention
		for _, match := range regexp.MustCompile(regexp.QuoteMeta(module)+` (\S+)`).FindAllSubmatch(goMod, -1) {
			mentioned = append(mentioned, string(match[1]))
		}
		must.Eq(t, []string{version}, mentioned, must.Sprintf(beforeUpgrading, module, version))
	}
}
