package exec

import (
	"fmt"
	"os"

	"github.com/moby/profiles/seccomp"
	"github.com/opencontainers/runtime-spec/specs-go"

	"github.com/berth-scheduler/berth/internal/spec/driver/execspec"
)

// seccompFilter fits the profile to the container's capabilities.
func (s Settings) seccompFilter(container *specs.Spec) (*specs.LinuxSeccomp, error) {
	switch s.SeccompProfile {
	case "":
		return seccomp.GetDefaultProfile(container)
	case execspec.Unconfined:
		return nil, nil
	}
	var filter *specs.LinuxSeccomp
	profile, err := os.ReadFile(s.SeccompProfile)
	if err == nil {
		filter, err = seccomp.LoadProfile(string(profile), container)
	}
	if err == nil && filter == nil {
		err = fmt.Errorf("%s has no defaultAction", s.SeccompProfile)
	}
	if err != nil {
		return nil, fmt.Errorf(`cannot use its seccomp profile: %w: correct seccomp_profile in the agent's plugin "exec" block`, err)
	}
	return filter, nil
}
