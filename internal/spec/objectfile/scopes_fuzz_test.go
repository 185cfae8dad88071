package objectfile

import (
	"encoding/json"
	"strings"
	"testing"

	"github.com/shoenig/test/must"

	structs "github.com/berth-scheduler/berth/nomad-structs"
)

func FuzzScopeFile(f *testing.F) {
	f.Add("name = \"a${-1}\"\ndescription = <<-E\n  b\n  E\nmeta { c = true ? 1e3 : null }")
	f.Add("node_pool \"a\" {\n  description = { b = [1] }.b[0]\n  meta { c = null }\n}")
	f.Add(`{"Name": "a", "Description": null, "Meta": {"b": "c"}}`)
	f.Add(`name = "` + strings.Repeat("%{for a in [0,1,2,3,4,5,6,7,8,9]}", 12) + "a" + strings.Repeat("%{endfor}", 12) + `"`)
	f.Add(`name = "1e99999999" + 0`)
	f.Add(`name = -"1e99999999"`)
	f.Fuzz(func(t *testing.T, text string) {
		for _, kind := range []Kind[structs.Namespace]{Namespace, NodePool} {
			read, err := kind.Parse("s.hcl", []byte(text))
			if err != nil {
				must.StrHasPrefix(t, "s.hcl:", err.Error())
				continue
			}
			sent, err := json.Marshal(read)
			must.NoError(t, err)
			again, err := kind.Parse("s.json", sent)
			must.NoError(t, err)
			must.Eq(t, []rune(read.Name), []rune(again.Name))
			must.Eq(t, []rune(read.Description), []rune(again.Description))
		}
	})
}
