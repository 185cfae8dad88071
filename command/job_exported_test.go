package command

import (
	"os"
	"testing"

	"github.com/shoenig/test/must"

	"github.com/berth-scheduler/berth/internal/ops/simnode"
)

// The file is what `nomad job inspect` of Nomad 1.11.3 printed for a job with bridge networks,
// checked services of both providers, signals and an identity.
func TestAJobExportedFromNomadRuns(t *testing.T) {
	exported, err := os.ReadFile("testdata/exported-from-nomad.json")
	must.NoError(t, err)
	startCluster(t).AddPassive(t, simnode.Generate(1)...)
	berthWithInput(t, string(exported), 0, "job run -wait 1ms -")
	berth(t, 0, "job status -json exported", `"exported.native[0]"`, `"exported.consul[0]"`)
}
