package fleet

import (
	"syscall"
	"testing"

	"github.com/shoenig/test/must"
)

func TestTheOperatorsThresholdsReplaceTheNodesRule(t *testing.T) {
	fs := &syscall.Statfs_t{Bsize: 4096, Blocks: 1000, Bavail: 150, Files: 100, Ffree: 40}
	must.False(t, DiskUsage{}.reachedBy(fs))
	must.False(t, DiskUsage{Space: 85, Inodes: 60}.reachedBy(fs))
	must.True(t, DiskUsage{Space: 80}.reachedBy(fs))
	must.True(t, DiskUsage{Inodes: 59}.reachedBy(fs))
	fs.Bavail = 20
	must.True(t, DiskUsage{}.reachedBy(fs))
	must.False(t, DiskUsage{Space: 99}.reachedBy(fs))
}
