package dockerconf

import (
	"encoding/json"
	"strings"
	"testing"

	"github.com/shoenig/test/must"
)

func FuzzDecode(f *testing.F) {
	f.Add(`{"image": "https://r.example:5000/a/b:1", "args": ["a", 1, true], "labels": [{"a": null}], "ulimit": {"nofile": "1:2"}, "port_map": {"a": 80}, "cap_add": ["CAP_KILL"]}`)
	f.Add(`{"image": "a", "mount": [{"type": "tmpfs", "target": "/t", "tmpfs_options": [{"size": 1e3}]}], "volumes": ["a:/b:ro"], "devices": {"host_path": "/d"}, "image_pull_timeout": "1m"}`)
	f.Add(`{"image": "a", "network_mode": "n", "ipv4_address": "10.0.0.1", "mac_address": "02:42:ac:11:00:02", "extra_hosts": ["a:::1"], "dns_servers": ["${A}"]}`)
	f.Add(`{"image": [], "auth": [null, [[]]], "mounts": [null, [], ""], "shm_size": 1e308, "pids_limit": -1, "uts_mode": {}, "": 1}`)
	f.Add(`null`)
	f.Fuzz(func(t *testing.T, text string) {
		var block map[string]any
		if json.Unmarshal([]byte(text), &block) != nil {
			t.Skip("not a block")
		}
		_, problems := schema.Check(block)
		for _, problem := range problems {
			must.StrHasPrefix(t, `the docker setting "`, problem.Message)
		}
		task, err := Decode(block)
		if plain, _ := json.Marshal(block); !strings.Contains(string(plain), "${") {
			must.Eq(t, len(problems) == 0, err == nil, must.Sprint("a server and a node disagree"))
		}
		if err == nil {
			var again Image
			must.NoError(t, again.UnmarshalText([]byte(task.Image.Name)))
			must.Eq(t, task.Image, again)
		}
	})
}
