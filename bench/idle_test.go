//go:build linux

package bench

import (
	"bytes"
	"flag"
	"fmt"
	"net/http"
	"os"
	"testing"
	"time"

	"github.com/shoenig/test/must"

	"github.com/berth-scheduler/berth/internal/testenv"
	structs "github.com/berth-scheduler/berth/nomad-structs"
)

var idleAllocs = flag.Int("idle-allocs", 400, "how many allocations BenchmarkIdleClient runs")

const idleConfig = `
data_dir  = %q
log_level = "warn"
ports {
  http = 5646
  rpc  = 5647
}
client {
  enabled           = true
  servers           = [%q]
  cni_path          = %q
  cpu_total_compute = 100000
  memory_total_mb   = 100000
  disk_total_mb     = 1000000
}
plugin "raw_exec" {
  config { enabled = true }
}`

// BenchmarkIdleClient measures a client's agent that only looks after bridge allocations with a port each.
func BenchmarkIdleClient(b *testing.B) {
	const settling, measured = 10 * time.Second, time.Minute
	testenv.Root(b)
	c := startServers(b, 1, "1h")
	dataDir := b.TempDir()
	config := fmt.Appendf(nil, idleConfig, dataDir, c.rpc, testenv.CNIPlugins(b))
	client := spawn(b, berth, "agent", "-config", writeFile(b, config))
	job := batchOf("idle", *idleAllocs)
	job.TaskGroups[0].Networks = []*structs.NetworkResource{{Mode: "bridge", DynamicPorts: []structs.Port{{Label: "http"}}}}
	c.run(running, job)

	time.Sleep(settling)
	before := client.usage().CPU
	time.Sleep(measured)
	report(b, map[string]float64{"%-of-a-core": 100 * (client.usage().CPU - before) / measured.Seconds()})

	c.call(http.MethodDelete, "/v1/job/"+job.ID, nil, nil)
	c.until(func() bool { // Its namespaces are mounts, which the directory's removal would fail on.
		time.Sleep(100 * time.Millisecond)
		mounts, err := os.ReadFile("/proc/self/mounts")
		must.NoError(b, err)
		return !bytes.Contains(mounts, []byte(dataDir))
	})
}
