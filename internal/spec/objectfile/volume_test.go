package objectfile

import (
	"testing"

	"github.com/shoenig/test"
	"github.com/shoenig/test/must"

	"github.com/berth-scheduler/berth/internal/api"
	structs "github.com/berth-scheduler/berth/nomad-structs"
)

const least = `id = "db"
plugin_id = "ebs"
capability { access_mode = "single-node-writer", attachment_mode = "file-system" }
`

func TestBothSyntaxesSayTheSame(t *testing.T) {
	want := &api.VolumeSpec{
		ID: "db[0]", Namespace: "prod", Name: "orders", PluginID: "ebs", SnapshotID: "snap-1", Zones: []string{"a", "b"},
		RequestedCapacityMin: 10 << 30, RequestedCapacityMax: 20e9,
		RequestedCapabilities: []structs.CSIVolumeCapability{
			{AccessMode: "single-node-writer", AttachmentMode: "file-system"}, {AccessMode: "multi-node-reader-only", AttachmentMode: "block-device"},
		},
		MountOptions: &structs.CSIMountOptions{FSType: "ext4", MountFlags: []string{"noatime", "ro"}},
		RequestedTopologies: &api.TopologyRequest{
			Required:  api.Topologies([]map[string]string{{"topology.gke.io/zone": "a"}, {"rack": "2", "row": "x"}}),
			Preferred: api.Topologies([]map[string]string{{"rack": "2"}}),
		},
		Secrets: map[string]string{"key": "${literal}"}, Parameters: map[string]string{"iops": "3000", "encrypted": "true"},
	}
	for name, text := range map[string]string{
		"v.hcl": `id = "db[0]"
			namespace = "prod"
			name = "orders"
			type = "csi"
			plugin_id = "ebs"
			snapshot_id = "snap-1"
			zones = ["a", "b"]
			capacity_min = "10GiB"
			capacity_max = "20G"
			capability { access_mode = "single-node-writer", attachment_mode = "file-system" }
			capability { access_mode = "multi-node-reader-only", attachment_mode = "block-device" }
			mount_options { fs_type = "ext4", mount_flags = ["noatime", "ro"] }
			topology_request {
			  required {
			    topology { segments { "topology.gke.io/zone" = "a" } }
			    topology { segments = { rack = 2, row = "x" } }
			  }
			  preferred { topology { segments { rack = "2" } } }
			}
			secrets { key = "${literal}" }
			parameters = { iops = 3000, encrypted = true }`,
		"v.json": `{"id": "db[0]", "namespace": "prod", "name": "orders", "type": "csi", "plugin_id": "ebs", "snapshot_id": "snap-1",
			"clone_id": null, "zones": ["a", "b"], "capacity_min": "10 gi", "capacity_max": 20000000000,
			"capability": [{"access_mode": "single-node-writer", "attachment_mode": "file-system"},
				{"access_mode": "multi-node-reader-only", "attachment_mode": "block-device"}],
			"mount_options": [{"fs_type": "ext4", "mount_flags": ["noatime", "ro"]}],
			"topology_request": {"preferred": [{"topology": {"segments": {"rack": "2"}}}],
				"required": [{"topology": {"segments": {"topology.gke.io/zone": "a"}}}, {"topology": {"segments": {"rack": 2, "row": "x"}}}]},
			"secrets": [{"key": "${literal}"}], "parameters": {"iops": 3000, "encrypted": true}}`,
	} {
		got, err := Volume.Parse(name, []byte(text))
		must.NoError(t, err)
		test.Eq(t, want, got, test.Sprint(name))
	}
}

func TestJSONValuesStayAsWritten(t *testing.T) {
	spec, err := Volume.Parse("v", []byte(`{"id": "a", "plugin_id": "p", "secrets": {"key": "e\u0301", "version": 1.10},
		"capability": {"access_mode": "single-node-writer", "attachment_mode": "file-system"}}`))
	must.NoError(t, err)
	must.Eq(t, map[string]string{"key": "e\u0301", "version": "1.10"}, spec.Secrets)
}

func TestMistakesAreNamed(t *testing.T) {
	for text, want := range map[string]string{
		"":                                              "v: the volume needs an id",
		least + `zone = "a"`:                            `v:4: unknown key "zone": did you mean "zones"?`,
		least + `zones = ["a,b"]`:                       `"a,b" is not a zone`,
		least + `id = "other"`:                          "v:4: id is already set on line 1",
		least + `name = ["a"]`:                          "v:4: name takes a single value",
		least + `secrets = "x"`:                         "v:4: secrets must be a block",
		least + `name =`:                                "a value must follow",
		least + `name = orders`:                         "v:4: this is not valid HCL",
		least + `type = "host"`:                         "no dynamic host volumes",
		least + `type = "nfs"`:                          `use "csi"`,
		least + `access_mode = "x"`:                     "belongs in a block",
		least + `capacity_min = "1,5G"`:                 `v:4: capacity_min: "1,5G" is not a size`,
		least + `capacity_min = "9EiB"`:                 "too large",
		least + `capability {}`:                         `access_mode is ""`,
		`volume "db" {}`:                                `v:1: unknown key "volume"`,
		`{"id": "db",}`:                                 "v:1: this is not valid JSON",
		`[{"id": "a"}, {"id": "b"}]`:                    "one JSON object",
		least + "capacity_min = 2\ncapacity_max = 1":    "above capacity_max",
		least + "clone_id = \"a\"\nsnapshot_id = \"b\"": "one source",
		least + "topology_request { required { topology {} } }": "needs segments",
	} {
		_, err := Volume.Parse("v", []byte(text))
		test.ErrorContains(t, err, want, test.Sprint(text))
	}
}
