package objectfile

import (
	"encoding/json"
	"testing"

	"github.com/shoenig/test/must"

	structs "github.com/berth-scheduler/berth/nomad-structs"
)

func TestMistakesInAScopesJSONHaveALine(t *testing.T) {
	for text, want := range map[string]string{
		"{\n\"Name\": \"a\",\n}":               "f:2: this is not valid JSON, which allows no trailing comma",
		"{\"Name\": \"a\"}\n{\"Name\": \"b\"}": "f:2: this is not valid JSON",
		"{\n\"Name\": [1]}":                    "f:2: Name takes a single value",
	} {
		_, err := Namespace.Parse("f", []byte(text))
		must.ErrorContains(t, err, want)
	}
}

func TestANamespaceReadsAlikeInHCLAndAsTheAPIHasIt(t *testing.T) {
	want := &structs.Namespace{
		Name: "prod", Meta: map[string]string{"cost_center": "7"},
		Capabilities:          &structs.NamespaceCapabilities{EnabledTaskDrivers: []string{"docker"}},
		NodePoolConfiguration: &structs.NamespaceNodePoolConfiguration{Default: "a", Allowed: []string{}},
	}
	fromAPI, err := json.Marshal(want)
	must.NoError(t, err)
	for _, text := range []string{string(fromAPI), `name = "prod"
		meta { cost_center = 7 }
		capabilities { enabled_task_drivers = ["docker"] }
		node_pool_config {
		  default = "a"
		  allowed = []
		}`,
	} {
		got, err := Namespace.Parse("f", []byte(text))
		must.NoError(t, err)
		must.Eq(t, want, got)
		must.NotNil(t, got.NodePoolConfiguration.Allowed, must.Sprint("nil allows every pool"))
		must.Nil(t, got.NodePoolConfiguration.Denied)
	}
}

func TestANodePoolIsOneBlock(t *testing.T) {
	for text, want := range map[string]string{
		`name = "prod"`:                          `f:1: unknown key "name": this file takes only node_pool`,
		"node_pool \"a\" {}\nnode_pool \"b\" {}": "f:2: a file describes one node_pool",
	} {
		_, err := NodePool.Parse("f", []byte(text))
		must.ErrorContains(t, err, want)
	}
}
