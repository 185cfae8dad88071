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

func TestWaitingCallsEarnHeadroom(t *testing.T) {
	must.Eq(t, heapPercent, percentFor(1<<30, 0))
	must.Eq(t, 122, percentFor(200<<20, 20<<20))
}

func TestThePaceFollowsTheHeap(t *testing.T) {
	t.Setenv("GOGC", "")
	Start()
	awaitPercent(t, maxPercent, maxPercent)

	half := make([]byte, minHeadroom/2)
	awaitPercent(t, 170, 200)
	more := make([]byte, minHeadroom)
	awaitPercent(t, heapPercent, heapPercent+2)
	runtime.KeepAlive(half)
	runtime.KeepAlive(more)

	awaitPercent(t, maxPercent, maxPercent)
}
