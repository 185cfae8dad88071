package fingerprint

import (
	"errors"
	"testing"

	"github.com/shoenig/test/must"

	structs "github.com/berth-scheduler/berth/nomad-structs"
)

func TestCoresKeptFromTasksTakeTheirCPUWithThem(t *testing.T) {
	machine := Layer{CPU: structs.NodeCPU{CpuShares: 4000, TotalCpuCores: 4}}
	for name, test := range map[string]struct {
		config        Config
		cores, usable string
	}{
		"default":    {Config{}, "0-3", "4000"},
		"reserved":   {Config{Reserved: Reserved{CPU: 100, Cores: structs.CoreSet{0, 9}}}, "1-3", "2900"},
		"reservable": {Config{ReservableCores: structs.CoreSet{1, 2, 3}, Reserved: Reserved{Cores: structs.CoreSet{0, 1}}}, "2-3", "2000"},
	} {
		config, err := test.config.WithPinnableCores(structs.CoreSet{0, 1, 2, 3}, nil)
		must.NoError(t, err)
		node := Merge(config, machine)
		must.Eq(t, test.cores, node.TaskCores().String(), must.Sprint(name))
		must.Eq(t, test.usable, node.Attributes["cpu.usablecompute"], must.Sprint(name))
	}
}

func TestCoreSettingsAreObeyedOrRefused(t *testing.T) {
	unprivileged, both := errors.New("permission denied"), structs.CoreSet{0, 1}
	_, err := Config{}.WithPinnableCores(nil, unprivileged)
	must.NoError(t, err)
	_, err = Config{Reserved: Reserved{Cores: both}}.WithPinnableCores(nil, unprivileged)
	must.ErrorContains(t, err, "need root")
	_, err = Config{Reserved: Reserved{Cores: both}}.WithPinnableCores(both, nil)
	must.ErrorContains(t, err, "leaves tasks none of the cores 0-1")
	_, err = Config{ReservableCores: structs.CoreSet{1, 2, 3}}.WithPinnableCores(both, nil)
	must.ErrorContains(t, err, "reservable_cores has 2-3, but the agent can use only the cores 0-1")
}
