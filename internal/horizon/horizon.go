// Package horizon bounds the durations that users give.
package horizon

import (
	"fmt"
	"time"
)

// Max can be added to today, twice, and still be counted in nanoseconds.
const Max = 100 * 8766 * time.Hour

// Check refuses a duration that is longer than Max.
func Check(d time.Duration) error {
	if d > Max {
		return fmt.Errorf("%v is too long: a duration can be at most 100 years (%.0fh)", d, Max.Hours())
	}
	return nil
}
