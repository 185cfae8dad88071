// Package e2e tests the built binary from outside. Each test has network and
// mount namespaces of its own, and uses the real CNI plugins.
package e2e

import (
	"fmt"
	"io"
	"net/http"
	"os"
	"os/exec"
	"os/signal"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/shoenig/test/must"

	"github.com/berth-scheduler/berth/internal/testenv"
)

// programsVariable tells a test that runs again in its namespaces where the programs are.
const programsVariable = "BERTH_E2E_PROGRAMS"

// patience bounds every wait. It is far above what any step needs.
const patience = 60 * time.Second

func TestMain(m *testing.M) {
	if signal.Ignored(os.Interrupt) {
		// As in a shell's background job. Children would inherit that, but not a handler.
		signal.Notify(make(chan os.Signal, 1), os.Interrupt)
	}
	if os.Getenv(programsVariable) == "" {
		dir, err := build()
		defer os.RemoveAll(dir)
		if err != nil {
			os.RemoveAll(dir)
			fmt.Fprintln(os.Stderr, err)
			os.Exit(1)
		}
	}
	m.Run()
}

func build() (string, error) {
	dir, err := os.MkdirTemp("", "berth-e2e-")
	if err != nil {
		return "", err
	}
	cmd := exec.Command("go", "build", "-buildvcs=false", "-o", dir, "..", "../examples/hello", "../examples/csi-plugin")
	cmd.Env = append(os.Environ(), "CGO_ENABLED=0")
	if output, err := cmd.CombinedOutput(); err != nil {
		return dir, fmt.Errorf("build: %w\n%s", err, output)
	}
	if err := os.Chmod(dir, 0o755); err != nil { // for the test without root
		return dir, err
	}
	return dir, os.Setenv(programsVariable, dir)
}

func program(name string) string { return filepath.Join(os.Getenv(programsVariable), name) }

// isolated begins every test that runs an agent, as testenv.Isolate does.
func isolated(t *testing.T) bool {
	t.Helper()
	t.Parallel()
	testenv.Root(t)
	testenv.CNIPlugins(t)
	testenv.Program(t, "ip")
	testenv.Program(t, "iptables")
	testenv.Program(t, "nft")
	return testenv.Isolate(t)
}

// eventually waits until check returns nil.
func eventually(t *testing.T, check func() error) {
	t.Helper()
	deadline := time.Now().Add(patience)
	for err := check(); err != nil; err = check() {
		if time.Now().After(deadline) {
			t.Fatalf("after %s: %v", patience, err)
		}
		time.Sleep(50 * time.Millisecond)
	}
}

// eventuallyShows waits until what read returns contains want.
func eventuallyShows(t *testing.T, want string, read func() string) {
	t.Helper()
	eventually(t, func() error {
		if text := read(); !strings.Contains(text, want) {
			return fmt.Errorf("no %q in:\n%s", want, text)
		}
		return nil
	})
}

// answers waits until the web server at address says want.
func answers(t *testing.T, address, want string) {
	t.Helper()
	client := &http.Client{Timeout: 2 * time.Second, Transport: &http.Transport{DisableKeepAlives: true}}
	eventuallyShows(t, want, func() string {
		response, err := client.Get("http://" + address)
		if err != nil {
			return err.Error()
		}
		defer response.Body.Close()
		body, _ := io.ReadAll(response.Body)
		return string(body)
	})
}

// writeFile puts a whole file in place at once, and returns its path.
func writeFile(t *testing.T, path, text string) string {
	t.Helper()
	must.NoError(t, os.WriteFile(path+".new", []byte(text), 0o755))
	must.NoError(t, os.Rename(path+".new", path))
	return path
}
