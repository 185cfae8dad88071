// Package structs holds Berth's domain types, with their defaults and validation.
//
// Values that come from the cluster's state are shared and must not be changed.
// The types are stored by field name, so a field may be added but never renamed.
package structs

//go:generate go tool msgp -file . -o codec_gen.go -io=false -tests=false

//msgp:binappend netip.Addr netip.Prefix
//msgp:ignore Rates JobProblem PortRange
//msgp:newtime
//msgp:timezone utc
