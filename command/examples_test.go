package command

import (
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/shoenig/test/must"

	"github.com/berth-scheduler/berth/agent"
	"github.com/berth-scheduler/berth/internal/resource/cni"
	"github.com/berth-scheduler/berth/internal/spec/objectfile"
	"github.com/berth-scheduler/berth/internal/testenv"
)

func TestEveryExampleIsValid(t *testing.T) {
	root, err := filepath.Abs("../examples")
	must.NoError(t, err)
	startCluster(t)
	t.Chdir(root)
	must.NoError(t, filepath.WalkDir(".", func(path string, entry fs.DirEntry, err error) error {
		if err == nil && !entry.IsDir() && filepath.Ext(path) != ".go" {
			t.Run(path, func(t *testing.T) { must.NoError(t, checkExample(t, path)) })
		}
		return err
	}))
}

func checkExample(t *testing.T, path string) error {
	text, err := os.ReadFile(path)
	must.NoError(t, err)
	promtool := func(verb string) {
		output, err := exec.CommandContext(t.Context(), testenv.Program(t, "promtool"), verb, "rules", path).CombinedOutput()
		must.NoError(t, err, must.Sprint(string(output)))
	}
	switch name := filepath.Base(path); {
	case strings.HasSuffix(name, ".nomad.hcl"):
		berth(t, 0, "job validate "+path, "successful")
	case strings.HasSuffix(name, "volume.hcl"):
		_, err = objectfile.Volume.Parse(path, text)
	case strings.HasSuffix(name, "pool.hcl"):
		_, err = objectfile.IPPool.ParseAll(path, text)
	case strings.HasSuffix(name, "agent.hcl"):
		config, err := agent.LoadConfig(agent.Sources{Paths: []string{path}})
		must.NoError(t, err)
		must.SliceEmpty(t, config.Warnings)
	case strings.HasSuffix(name, ".conflist"):
		_, err = cni.Parse(text)
	case name == "alerts.yml":
		promtool("check")
	case name == "alerts_test.yml":
		promtool("test")
	default:
		t.Fatal("nothing checks this kind of file: add a case for it")
	}
	return err
}
