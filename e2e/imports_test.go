package e2e

import (
	"os/exec"
	"path"
	"slices"
	"strings"
	"testing"

	"github.com/shoenig/test/must"
)

const module = "github.com/berth-scheduler/berth/"

// rooms says which other rooms each room may import. Packages outside any room
// are leaves: everything may import them, and they import no room.
var rooms = map[string][]string{
	"command":                   {"agent", "internal/server/snapshot"},
	"agent":                     {"internal/frontend/httpapi", "internal/server", "client", "fingerprint"},
	"internal/frontend/httpapi": {"internal/server", "scheduler"},
	"internal/server":           {"scheduler", "internal/server/snapshot"},
	"internal/server/snapshot":  {}, // and the state, so that the CLI can inspect an archive: see mayImport
	"client":                    {"fingerprint"},
	"scheduler":                 {},
	"fingerprint":               {},
}

func roomOf(pkg string) string {
	for room := range rooms {
		if pkg == room || strings.HasPrefix(pkg, room+"/") {
			return room
		}
	}
	return ""
}

func TestImportsPointOneWay(t *testing.T) {
	listing, err := exec.Command("go", "list", "-f", `{{.ImportPath}} {{join .Imports " "}}`, module+"...").Output()
	must.NoError(t, err)
	must.StrContains(t, string(listing), module+"scheduler ")
	for line := range strings.Lines(string(listing)) {
		paths := strings.Fields(line)
		pkg, inside := strings.CutPrefix(paths[0], module)
		if !inside {
			continue // main.go
		}
		if slices.Contains([]string{"util", "utils", "helper", "helpers", "common"}, path.Base(pkg)) {
			t.Errorf("%s: name a package for what it does", pkg)
		}
		for _, imported := range paths[1:] {
			if !mayImport(pkg, imported) {
				t.Errorf("%s must not import %s", pkg, imported)
			}
		}
	}
}

func mayImport(pkg, imported string) bool {
	target, ours := strings.CutPrefix(imported, module)
	from, to := roomOf(pkg), roomOf(target)
	switch {
	case strings.HasPrefix(imported, "github.com/hashicorp/nomad"):
		return false
	case !ours:
		// The scheduler is pure: no I/O and no locks.
		return from != "scheduler" || !slices.Contains([]string{"os", "net", "net/http", "sync", "syscall"}, imported)
	case pkg == "nomad-structs":
		return false
	case pkg == "internal/server/snapshot" && target == "internal/server/state":
		return true
	}
	return to == "" || to == from || slices.Contains(rooms[from], to)
}
