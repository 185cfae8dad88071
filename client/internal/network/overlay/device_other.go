//go:build !linux

package overlay

import (
	"errors"
	"net/netip"

	"github.com/hashicorp/go-hclog"
)

var errNotLinux = errors.New("the tunnel needs Linux")

func findUnderlay(netip.Addr, ...string) (*underlay, error) { return nil, errNotLinux }
func ensureVXLAN(string, vxlan, hclog.Logger) (int, error)  { return 0, errNotLinux }
func removeVXLAN(string) error                              { return errNotLinux }
func readVXLAN(int) (*plan, error)                          { return nil, errNotLinux }
func changeVXLAN(int, *plan, *plan) error                   { return errNotLinux }
func syncAddresses(int, map[netip.Prefix]struct{}) error    { return errNotLinux }
func changeRoutes(_, _ map[netip.Prefix]hop) error          { return errNotLinux }
func indexesOf([]string) []int                              { return nil }
func acceptAnyPath(string)                                  {}

func readRoutes([]int) (map[netip.Prefix]hop, map[netip.Prefix]bool, error) {
	return nil, nil, errNotLinux
}
