package server

import (
	"cmp"
	"slices"
	"strings"

	"github.com/berth-scheduler/berth/internal/base/errkind"
	"github.com/berth-scheduler/berth/internal/server/state"
	"github.com/berth-scheduler/berth/internal/spec/driver/drivers"
	structs "github.com/berth-scheduler/berth/nomad-structs"
)

// checkCapabilities refuses a name that no job could have, since a list with it would keep nobody from anything.
func checkCapabilities(may *structs.NamespaceCapabilities) error {
	if may == nil {
		return nil
	}
	for _, driver := range slices.Concat(may.EnabledTaskDrivers, may.DisabledTaskDrivers) {
		if err := drivers.CheckName(driver); err != nil {
			return errkind.New(errkind.Invalid, "%w", err)
		}
	}
	plain := []string{structs.NetworkModeHost, structs.NetworkModeBridge, structs.NetworkModeNone, structs.NetworkModeENI}
	for _, mode := range slices.Concat(may.EnabledNetworkModes, may.DisabledNetworkModes) {
		name, isCNI := strings.CutPrefix(mode, structs.NetworkModeCNIPrefix)
		if !slices.Contains(plain, mode) && (!isCNI || name == "" || strings.Contains(name, "*")) {
			return errkind.New(errkind.Invalid, "there is no network mode %q: write %s or cni/NAME, with no *", mode, strings.Join(plain, ", "))
		}
	}
	return nil
}

func checkPoolConfiguration(namespace *structs.Namespace) error {
	config := namespace.NodePoolConfiguration
	if config == nil {
		return nil
	}
	for _, pattern := range slices.Concat(config.Allowed, config.Denied) {
		if state.CheckName("node pool", strings.ReplaceAll(pattern, "*", "x")) != nil {
			return errkind.New(errkind.Invalid, "%q matches no node pool: use letters, digits, dashes, underscores and *", pattern)
		}
	}
	switch pool := namespace.DefaultPool(); {
	case config.Allowed != nil && len(config.Denied) > 0:
		return errkind.New(errkind.Invalid, "a namespace cannot have both allowed and denied node pools: keep one list")
	case !state.AllowsPool(namespace, pool):
		return errkind.New(errkind.Invalid, "the namespace's default node pool, %q, is denied: set another default", pool)
	default:
		return state.CheckName("node pool", pool)
	}
}

func checkNamespace(namespace *structs.Namespace) error {
	return cmp.Or(state.CheckName("namespace", namespace.Name), checkCapabilities(namespace.Capabilities), checkPoolConfiguration(namespace))
}
