package match

import (
	"strings"
	"testing"

	"github.com/shoenig/test/must"

	structs "github.com/berth-scheduler/berth/nomad-structs"
)

func TestOperators(t *testing.T) {
	node := &structs.Node{
		ID: "id", Name: "n1", Datacenter: "dc1", NodeClass: "big", NodePool: "default",
		Attributes: map[string]string{"cores": "10", "load": "1.5", "kernel": "6.1.0", "beta": "1.3.0-beta1", "flags": "a, b,c"},
		Meta:       map[string]string{"least": "9", "pattern": "^d"},
	}
	for comparison, want := range map[string]bool{
		"${node.datacenter}|=|dc1": true, "${node.class}|==|big": true, "${node.pool}|is|other": false,
		"${node.unique.name}|!=|n1": false, "${node.unique.id}|not|n1": true,
		"${meta.none}|=|x": false, "${meta.none}|!=|x": true, "${meta.none}|<|x": false,
		"${meta.least}|is_set|": true, "${node.zone}|is_set|": false, "${meta.none}|is_not_set|": true,
		"${attr.cores}|>|9": true, "${attr.cores}|>=|${meta.least}": true, "${attr.cores}|<=|9": false,
		"${attr.load}|<|10.25": true, "${node.class}|<|small": true,
		"${node.datacenter}|regexp|^dc[0-9]$": true, "${node.datacenter}|regexp|${meta.pattern}": true, "${node.class}|regexp|(": false,
		"${attr.kernel}|version|>= 5.0, < 7": true, "${attr.kernel}|version|~> 6.2": false, "${node.class}|version|> 1": false,
		"${attr.beta}|version|>= 1.0": false, "${attr.beta}|semver|>= 1.0.0, < 1.3.0": true, "${attr.kernel}|semver|6.1.0": true,
		"${attr.flags}|set_contains|c, a": true, "${attr.flags}|set_contains_all|a,z": false,
		"${attr.flags}|set_contains_any|z,b": true, "${attr.flags}|set_contains_any|z": false,
		"dc1|=|${node.datacenter}": true, "${unknown}|=|${unknown}": false,
	} {
		parts := strings.Split(comparison, "|")
		must.Eq(t, want, Compile(parts[0], parts[1], parts[2]).Holds(node), must.Sprint(comparison))
	}
}
