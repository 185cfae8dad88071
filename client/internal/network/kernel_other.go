//go:build !linux

package network

import (
	"context"
	"encoding/json"
	"errors"
	"net/netip"

	structs "github.com/berth-scheduler/berth/nomad-structs"
)

var errNotLinux = errors.New("network namespaces need Linux: use network mode host")

func createNamespace(string) error                        { return errNotLinux }
func checkInterface(string, string, []netip.Prefix) error { return errNotLinux }

// TryPolicy returns why this host cannot enforce network policies.
func TryPolicy() error { return errors.New("the node does not run Linux") }

func limitBandwidth(string, string, structs.Rates) error { return errNotLinux }

func announce(string, string, []structs.AllocatedAddress) error { return errNotLinux }

func (*chain) leave() (bool, error) { return false, errNotLinux }

func (*chain) join(context.Context) (json.RawMessage, error) { return nil, errNotLinux }

func withRoutes(string, *Network, func() (structs.AllocNetwork, error)) (structs.AllocNetwork, error) {
	return structs.AllocNetwork{}, errNotLinux
}

// Nothing can have been made, so there is nothing to find or remove.

func isNamespace(string) bool                      { return false }
func removeNamespace(string) error                 { return nil }
func removeVeth(string, string) error              { return nil }
func removeAddresses(string, []netip.Prefix) error { return nil }
