package cni

import (
	"context"
	"fmt"
	"os"
	"slices"
	"strings"

	"github.com/containernetworking/cni/pkg/invoke"
)

// CheckGateways fails if a gateway lies outside its subnet. Some releases of
// host-local allow that and others do not; see RefusesOutsideGateway.
func (p Pool) CheckGateways() error {
	for _, r := range slices.Concat(p.sets...) {
		if !r.subnet.Contains(r.gateway) {
			return fmt.Errorf("this release of host-local refuses gateway %s outside subnet %s: widen the subnet, "+
				"and narrow the addresses with rangeStart and rangeEnd", r.gateway, r.subnet)
		}
	}
	return nil
}

// RefusesOutsideGateway asks the host-local at path, since not every build tells
// its release. The question is a DEL with a dataDir that cannot be made, so it
// changes nothing, and fails on the gateway only if that is checked.
func RefusesOutsideGateway(ctx context.Context, path string) bool {
	const gateway = "198.51.100.1"
	config := fmt.Appendf(nil, `{"cniVersion": "0.3.1", "name": "n", "ipam": {"dataDir": %q, "subnet": "192.0.2.0/24", "gateway": %q}}`, os.DevNull, gateway)
	err := invoke.ExecPluginWithoutResult(ctx, path, config, &invoke.Args{Command: "DEL", ContainerID: "c", IfName: "eth0", Path: path}, &Exec{})
	return err != nil && strings.Contains(err.Error(), gateway)
}
