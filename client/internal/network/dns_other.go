//go:build !linux

package network

import "github.com/berth-scheduler/berth/client/internal/network/resolver"

func listenForDNS(string, bool) (*resolver.Relay, error) { return nil, errNotLinux }
