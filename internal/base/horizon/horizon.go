// Package horizon bounds the durations that users give.
package horizon

import (
	"fmt"
	"time"
)

// Max is 114 years, which people write for "never". It can be added to today, or to itself, in nanoseconds.
const Max = 1_000_000 * time.Hour

// Check refuses a duration that is longer than Max.
func Check(d time.Duration) error {
	if d > Max {
		return fmt.Errorf("%v is too long: a duration can be at most %.0fh", d, Max.Hours())
	}
	return nil
}
