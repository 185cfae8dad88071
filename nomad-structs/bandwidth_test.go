package structs

import (
	"strings"
	"testing"

	"github.com/shoenig/test/must"
)

func TestRatesAreReadInBits(t *testing.T) {
	for text, bits := range map[string]int64{"": 0, "200Mbit": 200e6, "1.5 Gbit/s": 1.5e9, "64kbit": 64e3, "10mbit": 10e6, "100000bit": 1e5} {
		rate, err := parseRate(text)
		must.NoError(t, err)
		must.Eq(t, bits, rate)
	}
	for _, text := range []string{"200", "200Mbps", "25MB", "-1Mbit", "1e3Mbit", "Mbit", "1,5Gbit"} {
		_, err := parseRate(text)
		must.ErrorContains(t, err, "is not a rate")
	}
	for _, text := range []string{"0Mbit", "63kbit", "1001Gbit", strings.Repeat("9", 400) + "bit"} {
		_, err := parseRate(text)
		must.ErrorContains(t, err, "must be from 64kbit to 1000Gbit")
	}
}
