package csi

import (
	"maps"
	"slices"
	"strings"
)

// zoneKeys are the topology keys that name a zone. The first that is present counts.
var zoneKeys = []string{
	"topology.kubernetes.io/zone",
	"failure-domain.beta.kubernetes.io/zone",
	"topology.gke.io/zone",
	"topology.ebs.csi.aws.com/zone",
}

// regionKeys say nothing that a zone does not.
var regionKeys = []string{"topology.kubernetes.io/region", "failure-domain.beta.kubernetes.io/region"}

// zoneSeparator joins the zones of a regional disk.
const zoneSeparator = "__"

// Lower returns segments with their keys, which are case-insensitive, in lower case.
func Lower(segments map[string]string) map[string]string {
	if len(segments) == 0 {
		return nil
	}
	lower := make(map[string]string, len(segments))
	for key, value := range segments {
		lower[strings.ToLower(key)] = value
	}
	return lower
}

// ZoneKey returns the key under which segments in lower case name a zone, or else Kubernetes's.
func ZoneKey(segments map[string]string) string {
	return zoneKeys[max(0, slices.IndexFunc(zoneKeys, func(key string) bool { return segments[key] != "" }))]
}

// Zone returns the zone that segments in lower case name, or "".
func Zone(segments map[string]string) string { return segments[ZoneKey(segments)] }

// Zones returns the zones that names stand for, sorted and without repeats.
func Zones(names ...string) (zones []string) {
	for _, name := range names {
		zones = append(zones, strings.Split(name, zoneSeparator)...)
	}
	slices.Sort(zones)
	return slices.DeleteFunc(slices.Compact(zones), func(zone string) bool { return zone == "" })
}

// Split turns the places from which a volume can be reached into its zones, and
// the topologies of which a node must match one besides.
func Split(topologies []map[string]string) (zones []string, others []map[string]string) {
	var whole []map[string]string
	zonal := true
	for _, segments := range topologies {
		if len(segments) == 0 { // anywhere
			return nil, nil
		}
		segments = Lower(segments)
		whole = append(whole, segments)
		zones = append(zones, Zone(segments))
		zonal = zonal && Zone(segments) != ""
		rest := maps.Clone(segments)
		maps.DeleteFunc(rest, func(key, _ string) bool { return slices.Contains(zoneKeys, key) || slices.Contains(regionKeys, key) })
		if !slices.ContainsFunc(others, func(other map[string]string) bool { return maps.Equal(other, rest) }) {
			others = append(others, rest)
		}
	}
	zones = Zones(zones...)
	switch {
	case !zonal:
		return nil, whole
	case len(others) > 1 && len(zones) > 1: // rack 1 of one zone and rack 2 of another must not admit rack 2 of the first
		return zones, whole
	case slices.ContainsFunc(others, func(rest map[string]string) bool { return len(rest) == 0 }):
		return zones, nil
	}
	return zones, others
}
