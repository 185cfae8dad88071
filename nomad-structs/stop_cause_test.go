package structs

import (
	"testing"

	"github.com/shoenig/test/must"
)

func TestStopCausesOutlastRewording(t *testing.T) {
	original := stopMessages
	defer func() { stopMessages = original }()
	for cause := StopNotNeeded; int(cause) < len(stopMessages); cause++ {
		must.NotEq(t, "", stopMessages[cause])
		stopMessages[cause] = "reworded "
		stopped := Allocation{StopCause: cause, StopText: "detail"}
		must.Eq(t, cause, stopped.WhyStopped())
		must.Eq(t, "reworded detail", stopped.StopMessage())
		if sentence := cause.Level1Sentence(); sentence != "" {
			stopped = Allocation{StopText: sentence + "detail"}
			must.Eq(t, cause, stopped.WhyStopped())
			must.Eq(t, sentence+"detail", stopped.StopMessage())
		}
	}
	must.Zero(t, new(Allocation).WhyStopped())
}
