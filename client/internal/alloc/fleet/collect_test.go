package fleet

import (
	"context"
	"math"
	"testing"

	"github.com/hashicorp/go-hclog"
	"github.com/shoenig/test/must"

	"github.com/berth-scheduler/berth/client/internal/alloc/runner"
	"github.com/berth-scheduler/berth/client/internal/driver"
)

type cachingDriver struct {
	driver.Driver
	drop func()
}

func (d cachingDriver) DropCache(context.Context) { d.drop() }

func TestAShortDiskLosesNoLogsIfDroppingCachesIsEnough(t *testing.T) {
	f := &Fleet{full: DiskUsage{Space: math.SmallestNonzeroFloat64, Inodes: 100}}
	freeing := cachingDriver{drop: func() { f.full.Space = 100 }}
	f.host = &runner.Host{AllocDir: t.TempDir(), Log: hclog.NewNullLogger(), Drivers: map[string]driver.Driver{"docker": freeing}}
	c := collector{Fleet: f}
	must.True(t, c.isShort())
	must.Eq(t, 1, c.removeSurplus(t.Context(), []candidate{{id: "ended", worth: logsOfSuccess}}, 1))
	must.False(t, c.isShort())
}
