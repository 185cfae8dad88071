package cni

import (
	"testing"

	"github.com/shoenig/test/must"
)

func TestNegotiatePicksTheHighestVersionThatAllSpeak(t *testing.T) {
	network, err := Parse([]byte(`{"cniVersion": "0.3.1", "cniVersions": ["1.1.0", "0.4.0", "1.0.0", "9.0.0"], "name": "a",
		"plugins": [{"type": "ptp", "ipam": {"type": "old"}}]}`))
	must.NoError(t, err)
	all := []string{"0.3.1", "0.4.0", "1.0.0", "1.1.0"}
	for want, old := range map[string][]string{"1.1.0": all, "1.0.0": all[:3], "0.3.1": all[:1]} {
		specs := map[string][]string{"ptp": all, "old": old}
		saved, err := network.Negotiate(func(program string) []string { return specs[program] }).JSON()
		must.NoError(t, err)
		restored, err := Parse(saved)
		must.NoError(t, err)
		must.Eq(t, []string{want}, restored.Versions())
	}
}
