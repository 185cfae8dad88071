package cniconf

import (
	"os"
	"path/filepath"
	"syscall"
	"testing"

	"github.com/shoenig/test/must"
)

func TestLoadKeepsGoodFilesAmongBadOnes(t *testing.T) {
	dir := t.TempDir()
	must.NoError(t, os.Mkdir(filepath.Join(dir, "split"), 0o700))
	for name, content := range map[string]string{
		"10.conflist":       "\ufeff{\r\n\"name\": \"list\", \"plugins\": [{\"type\": \"bridge\", \"ipam\": {\"type\": \"dhcp\"}}]}\r\n",
		"20.conf":           `{"cniVersion": "0.4.0", "name": "single", "type": "ptp"}`,
		"30.json":           `{"cniVersions": ["0.4.0", "1.0.0"], "name": "split", "plugins": [{"type": "ptp"}]}`,
		"split/tune.conf":   `{"type": "tuning"}`,
		"40-twice.conf":     `{"name": "list", "type": "ptp"}`,
		"41-comma.conflist": "{\n\"name\": \"x\",\n}",
		"42-empty.conflist": "",
		"43-bare.conflist":  `{"name": "bare"}`,
		"44-name.conf":      `{"name": "../up", "type": "ptp"}`,
		"45-array.json":     `[]`,
		"46-null.conflist":  `{"name": "x", "plugins": [null]}`,
		".hidden.conflist":  "{", "10.conflist~": "{", "#10.conflist#": "{", "10.conflist.bak": "{", "README": "{",
	} {
		must.NoError(t, os.WriteFile(filepath.Join(dir, name), []byte(content), 0o600))
	}
	must.NoError(t, os.Symlink("nowhere", filepath.Join(dir, "47-link.conf")))
	must.NoError(t, syscall.Mkfifo(filepath.Join(dir, "48-pipe.conf"), 0o600))

	networks, faults, err := Load(dir)
	must.NoError(t, err)
	found := map[string][]string{}
	for _, network := range networks {
		inlined, err := network.JSON()
		must.NoError(t, err)
		again, err := Parse(inlined)
		must.NoError(t, err)
		found[again.Name] = append(again.Programs(), again.SpecVersion())
	}
	must.Eq(t, map[string][]string{
		"list": {"bridge", "dhcp", "0.1.0"}, "single": {"ptp", "0.4.0"}, "split": {"ptp", "tuning", "1.0.0"},
	}, found)

	problems := []string{
		`10.conflist already defines network "list"`, "line 3 is not valid JSON", "is empty", "names no plugin",
		"not a network name", "one JSON object", "missing 'type'", "does not exist", "not a regular file",
	}
	must.SliceLen(t, len(problems), faults)
	for i, problem := range problems {
		must.StrContains(t, faults[i].Problem, problem)
	}
}

func TestMissingDirectoryIsEmpty(t *testing.T) {
	networks, faults, err := Load(filepath.Join(t.TempDir(), "none"))
	must.NoError(t, err)
	must.SliceEmpty(t, networks)
	must.SliceEmpty(t, faults)
}
