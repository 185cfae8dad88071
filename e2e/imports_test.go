package e2e

import (
	"cmp"
	"encoding/json"
	"go/ast"
	"go/parser"
	"go/token"
	"os/exec"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/shoenig/test"
	"github.com/shoenig/test/must"
)

const module = "github.com/berth-scheduler/berth"

// goPackage is what `go list` says of a package, without its tests.
type goPackage struct {
	ImportPath, Dir        string
	GoFiles, Imports, Deps []string
}

func listPackages(t *testing.T, arguments ...string) (packages []goPackage) {
	t.Helper()
	output, err := exec.Command("go", append([]string{"list", "-json=ImportPath,Dir,GoFiles,Imports,Deps"}, arguments...)...).Output()
	must.NoError(t, err)
	for decoder := json.NewDecoder(strings.NewReader(string(output))); decoder.More(); {
		var p goPackage
		must.NoError(t, decoder.Decode(&p))
		packages = append(packages, p)
	}
	must.SliceNotEmpty(t, packages)
	return packages
}

// inModule returns a package's path within this module.
func inModule(importPath string) (string, bool) {
	rest, ours := strings.CutPrefix(importPath, module)
	return cmp.Or(strings.TrimPrefix(rest, "/"), "."), ours
}

// among reports whether one of the space-separated names matches a package.
func among(pkg, names string) bool {
	return slices.ContainsFunc(strings.Fields(names), func(name string) bool {
		root, below := strings.CutSuffix(name, "/...")
		return pkg == root || below && strings.HasPrefix(pkg, root+"/")
	})
}

func partOf(pkg string) (part string) {
	for name := range parts {
		if among(pkg, name) && len(name) > len(part) {
			part = name
		}
	}
	return part
}

func mayImport(pkg, imported string) bool {
	part := partOf(pkg)
	if target, ours := inModule(imported); ours {
		return part != "" && among(target, part+" "+parts[part])
	}
	for library, owner := range owners {
		if among(imported, library) {
			return among(pkg, owner)
		}
	}
	return true
}

func TestImportsFollowTheLayout(t *testing.T) {
	for _, p := range listPackages(t, module+"/...") {
		pkg, _ := inModule(p.ImportPath)
		if partOf(pkg) == "" {
			t.Errorf("%s is in no part of the layout: give it a row in imports_table_test.go", pkg)
			continue
		}
		if slices.Contains([]string{"util", "utils", "helper", "helpers", "common"}, path.Base(pkg)) {
			t.Errorf("%s: name a package for what it does", pkg)
		}
		for _, imported := range p.Imports {
			if !mayImport(pkg, imported) {
				t.Errorf("%s must not import %s", pkg, imported)
			}
		}
	}
}

func TestImportsAreDeniedByDefault(t *testing.T) {
	test.Eq(t, "", partOf("internal/stray"))
	test.Eq(t, "", partOf("internal/server/stray"))
	for _, denied := range [][2]string{
		{"internal/server/consensus", module + "/internal/server/state"},
		{"internal/server", "github.com/hashicorp/raft"},
		{"internal/server", module + "/client"},
		{"client/internal/uplink", module + "/internal/server/state"},
		{"internal/base/retry", module + "/nomad-structs"},
		{"agent", "github.com/hashicorp/hcl/v2"},
		{"command", "github.com/hashicorp/nomad/api"},
	} {
		test.False(t, mayImport(denied[0], denied[1]), test.Sprint(denied))
	}
}

func TestSpecReachesNoHTTPClient(t *testing.T) {
	for _, p := range listPackages(t, module+"/internal/spec/...") {
		test.SliceNotContains(t, p.Deps, "net/http", test.Sprint(p.ImportPath))
	}
}

// The standard library's fmt and time import os, so the test looks at what this module's own packages use.
func TestSchedulerReachesNoIO(t *testing.T) {
	const doIO = "os/... io/fs io/ioutil log/... net/http/... syscall golang.org/x/sys/... github.com/hashicorp/go-hclog"
	for _, p := range listPackages(t, "-deps", module+"/scheduler") {
		pkg, ours := inModule(p.ImportPath)
		if !ours {
			continue
		}
		isScheduler := among(pkg, "scheduler/...")
		for _, imported := range p.Imports {
			if among(imported, doIO) || isScheduler && among(imported, "sync/... crypto/rand") {
				t.Errorf("the scheduler reaches %s through %s", imported, pkg)
			}
		}
		for _, name := range qualifiedNames(t, p) {
			usesNetwork := strings.HasPrefix(name, "net.") && !among(name, "net.HardwareAddr net.ParseMAC")
			if usesNetwork || among(name, "time.Now time.Since time.Until time.Sleep uuid.New") {
				t.Errorf("the scheduler reaches %s through %s", name, pkg)
			}
		}
	}
}

// qualifiedNames returns each a.B in a package's files.
func qualifiedNames(t *testing.T, p goPackage) (names []string) {
	t.Helper()
	for _, name := range p.GoFiles {
		file, err := parser.ParseFile(token.NewFileSet(), filepath.Join(p.Dir, name), nil, parser.SkipObjectResolution)
		must.NoError(t, err)
		for node := range ast.Preorder(file) {
			if selector, ok := node.(*ast.SelectorExpr); ok {
				if qualifier, ok := selector.X.(*ast.Ident); ok {
					names = append(names, qualifier.Name+"."+selector.Sel.Name)
				}
			}
		}
	}
	return names
}
