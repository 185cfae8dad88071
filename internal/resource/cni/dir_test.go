package cni

import (
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/shoenig/test/must"
	"golang.org/x/text/encoding"
	"golang.org/x/text/encoding/unicode"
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

const cleanList = "{\n\"name\": \"a\",\n\"plugins\": [{\"type\": \"ptp\", \"note\": \"é\"}]\n}"

var encodings = map[string]encoding.Encoding{
	"UTF-8": unicode.UTF8, "UTF-8 with a mark": unicode.UTF8BOM,
	"UTF-16LE with a mark": unicode.UTF16(unicode.LittleEndian, unicode.UseBOM),
	"UTF-16BE with a mark": unicode.UTF16(unicode.BigEndian, unicode.UseBOM),
}

func withCRLF(t *testing.T, in encoding.Encoding, text string) string {
	encoded, err := in.NewEncoder().String(strings.ReplaceAll(text, "\n", "\r\n"))
	must.NoError(t, err)
	return encoded
}

// loadAfter writes files, and returns the directory's networks as their plugins get them, and its faulty files.
func loadAfter(t *testing.T, dir string, files map[string]string) (conflists, faulty []string) {
	for name, content := range files {
		path := filepath.Join(dir, name)
		must.NoError(t, os.MkdirAll(filepath.Dir(path), 0o700))
		must.NoError(t, os.WriteFile(path, []byte(content), 0o600))
	}
	networks, faults, err := Load(dir)
	must.NoError(t, err)
	for _, network := range networks {
		conflist, err := network.JSON()
		must.NoError(t, err)
		conflists = append(conflists, string(conflist))
	}
	for _, fault := range faults {
		faulty = append(faulty, filepath.Base(fault.File))
	}
	return conflists, faulty
}

func TestEveryEncodingReadsLikeACleanFile(t *testing.T) {
	clean := map[string]string{"a.conflist": cleanList, "a/more.conf": "{\"type\": \"tuning\"}\n", "b.conf": "{\"name\": \"b\",\n\"type\": \"ptp\"}\n"}
	want, _ := loadAfter(t, t.TempDir(), clean)
	must.SliceLen(t, 2, want)
	for name, in := range encodings {
		files := map[string]string{}
		for file, text := range clean {
			files[file] = withCRLF(t, in, text)
		}
		got, faulty := loadAfter(t, t.TempDir(), files)
		must.Eq(t, want, got, must.Sprint(name))
		must.SliceEmpty(t, faulty, must.Sprint(name))
	}
}

func TestAHalfWrittenFileIsOnlyAFault(t *testing.T) {
	dir := t.TempDir()
	want, _ := loadAfter(t, dir, map[string]string{"20.conflist": cleanList})
	for name, in := range encodings {
		whole := withCRLF(t, in, cleanList)
		for written := range len(whole) {
			got, faulty := loadAfter(t, dir, map[string]string{"10.conflist": whole[:written]})
			must.Eq(t, want, got, must.Sprint(name, written))
			must.Eq(t, []string{"10.conflist"}, faulty, must.Sprint(name, written))
		}
	}
}

func TestBackupsAreNeitherNetworksNorFaults(t *testing.T) {
	dir := t.TempDir()
	want, _ := loadAfter(t, dir, map[string]string{"a.conflist": cleanList})
	backups := map[string]string{}
	for _, name := range strings.Fields(`a.conflist~ .a.conflist.swp .#a.conflist #a.conflist# ._a.conflist a.conflist.bak a.conflist.orig
		a.conflist.tmp a.conflist.save a.conflist.dpkg-old a.conflist.rpmsave 4913 a/more.conf~ a/.#more.conf`) {
		backups[name] = `{"name": "a", "type": "old"}`
	}
	got, faulty := loadAfter(t, dir, backups)
	must.Eq(t, want, got)
	must.SliceEmpty(t, faulty)
}

func TestMissingDirectoryIsEmpty(t *testing.T) {
	networks, faults, err := Load(filepath.Join(t.TempDir(), "none"))
	must.NoError(t, err)
	must.SliceEmpty(t, networks)
	must.SliceEmpty(t, faults)
}
