package gcpace

import (
	"runtime"
	"runtime/metrics"
	"testing"
	"time"

	"github.com/shoenig/test/must"
	"github.com/shoenig/test/wait"
)

func awaitPercent(t *testing.T, low, high uint64) {
	t.Helper()
	must.Wait(t, wait.InitialSuccess(wait.Timeout(time.Minute), wait.Gap(time.Millisecond), wait.BoolFunc(func() bool {
		runtime.GC()
		percent := []metrics.Sample{{Name: "/gc/gogc:percent"}}
		metrics.Read(percent)
		return low <= percent[0].Value.Uint64() && percent[0].Value.Uint64() <= high
	})))
}

func TestThePaceFollowsTheHeap(t *testing.T) {
	t.Setenv("GOGC", "")
	Start()
	awaitPercent(t, maxPercent, maxPercent)

	half := make([]byte, headroom/2)
	awaitPercent(t, 180, 200)
	more := make([]byte, headroom)
	awaitPercent(t, defaultPercent, defaultPercent)
	runtime.KeepAlive(half)
	runtime.KeepAlive(more)

	awaitPercent(t, maxPercent, maxPercent)
}
