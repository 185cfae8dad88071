package fleet

import (
	"testing"

	"github.com/hashicorp/go-hclog"
	"github.com/shoenig/test/must"

	"github.com/berth-scheduler/berth/client/internal/alloc/runner"
	"github.com/berth-scheduler/berth/client/internal/network"
	"github.com/berth-scheduler/berth/fingerprint"
	structs "github.com/berth-scheduler/berth/nomad-structs"
)

func TestReportPostedDuringDeliveryStaysDue(t *testing.T) {
	f, err := Open(runner.Host{StateDir: t.TempDir(), AllocDir: t.TempDir(), Network: network.New(fingerprint.Config{StateDir: t.TempDir()}, hclog.NewNullLogger())}, 1, DiskUsage{})
	must.NoError(t, err)
	report := &structs.AllocReport{ID: "a", Vacated: true}
	f.host.Report(report)
	inFlight := f.Due(10)
	f.host.Report(report)
	f.Acknowledge(inFlight)
	must.Len(t, 1, f.Due(10))
	f.Acknowledge(f.Due(10))
	must.SliceEmpty(t, f.Due(10))
}
