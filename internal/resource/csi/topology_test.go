package csi

import (
	"testing"

	"github.com/shoenig/test"
)

func TestSplitFindsZones(t *testing.T) {
	type segments = map[string]string
	const zone = "topology.kubernetes.io/zone"
	for name, c := range map[string]struct {
		topologies []segments
		zones      []string
		others     []segments
	}{
		"none":           {},
		"Kubernetes":     {topologies: []segments{{zone: "a", "topology.kubernetes.io/region": "r"}}, zones: []string{"a"}},
		"the old key":    {topologies: []segments{{"failure-domain.beta.kubernetes.io/zone": "a"}}, zones: []string{"a"}},
		"EBS":            {topologies: []segments{{"Topology.EBS.csi.aws.com/Zone": "a"}}, zones: []string{"a"}},
		"a regional PD":  {topologies: []segments{{"topology.gke.io/zone": "b"}, {"topology.gke.io/zone": "a"}}, zones: []string{"a", "b"}},
		"joined zones":   {topologies: []segments{{zone: "b__a"}}, zones: []string{"a", "b"}},
		"only a rack":    {topologies: []segments{{"Rack": "R1"}}, others: []segments{{"rack": "R1"}}},
		"racks, a zone":  {[]segments{{zone: "a", "rack": "1"}, {zone: "a", "rack": "2"}}, []string{"a"}, []segments{{"rack": "1"}, {"rack": "2"}}},
		"racks by zone":  {[]segments{{zone: "a", "rack": "1"}, {zone: "b", "rack": "2"}}, []string{"a", "b"}, []segments{{zone: "a", "rack": "1"}, {zone: "b", "rack": "2"}}},
		"a zone or rack": {topologies: []segments{{zone: "a"}, {"rack": "2"}}, others: []segments{{zone: "a"}, {"rack": "2"}}},
		"or anywhere":    {topologies: []segments{{zone: "a"}, {}}},
	} {
		zones, others := Split(c.topologies)
		test.Eq(t, c.zones, zones, test.Sprint(name))
		test.Eq(t, c.others, others, test.Sprint(name))
	}
}
