//go:build !linux

package firewall

func deleteFlowsIn(string, func(flow) bool) error { return nil }
