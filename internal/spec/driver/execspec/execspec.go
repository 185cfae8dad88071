// Package execspec reads the config block of the exec and raw_exec drivers, both
// when a job is submitted and when its task starts.
package execspec

import (
	"errors"
	"fmt"
	"maps"
	"path"
	"slices"
	"strconv"
	"strings"

	"github.com/berth-scheduler/berth/internal/base/suggest"
)

// The drivers' names in job files.
const (
	Exec    = "exec"
	RawExec = "raw_exec"
)

// DefaultUser is who an exec task runs as unless it names another.
const DefaultUser = "nobody"

// The values of pid_mode and ipc_mode.
const (
	ModePrivate = "private"
	ModeHost    = "host"
)

// Config is a task's config block.
type Config struct {
	Command string
	Args    []string
	WorkDir string

	// For raw_exec.
	OOMScoreAdj   int
	DeniedEnvVars []string

	// For exec. An empty mode leaves the choice to the node.
	PIDMode, IPCMode string
	CapAdd, CapDrop  []string
}

// Fault is what is wrong with one key.
type Fault struct{ Key, Message string }

func (f Fault) Error() string { return fmt.Sprintf("config %q: %s", f.Key, f.Message) }

var keys = map[string][]string{
	Exec:    {"command", "args", "work_dir", "pid_mode", "ipc_mode", "cap_add", "cap_drop"},
	RawExec: {"command", "args", "work_dir", "oom_score_adj", "denied_envvars"},
}

// Check examines a block whose references have no values yet.
func Check(driver string, block map[string]any) []Fault {
	r := reader{driver: driver, hasReferences: true}
	return r.read(block)
}

// Parse reads a block that has been interpolated. With an error, it returns what it could read.
func Parse(driver string, block map[string]any) (Config, error) {
	r := reader{driver: driver}
	if faults := r.read(block); len(faults) > 0 {
		return r.Config, faults[0]
	}
	return r.Config, nil
}

type reader struct {
	Config
	driver        string
	hasReferences bool
}

func (r *reader) read(block map[string]any) (faults []Fault) {
	if command := block["command"]; command == nil || command == "" {
		faults = append(faults, Fault{"command", r.driver + ` needs a command: add config { command = "..." }`})
	}
	for _, key := range slices.Sorted(maps.Keys(block)) {
		if err := r.set(key, block[key]); err != nil {
			faults = append(faults, Fault{key, err.Error()})
		}
	}
	return faults
}

func (r *reader) set(key string, value any) (err error) {
	switch {
	case !slices.Contains(keys[r.driver], key):
		return r.unknown(key)
	case value == nil:
		return nil
	}
	switch key {
	case "command":
		r.Command, err = oneString(key, value)
	case "args":
		r.Args, err = list(key, value, `["-p", "8080"]`)
	case "work_dir":
		r.WorkDir, err = r.workDir(value)
	case "oom_score_adj":
		r.OOMScoreAdj, err = r.oomScore(value)
	case "denied_envvars":
		r.DeniedEnvVars, err = list(key, value, `["AWS_*"]`)
	case "pid_mode":
		r.PIDMode, err = r.mode(key, value)
	case "ipc_mode":
		r.IPCMode, err = r.mode(key, value)
	case "cap_add":
		r.CapAdd, err = r.capabilities(key, value)
	case "cap_drop":
		r.CapDrop, err = r.capabilities(key, value)
	}
	return err
}

func (r *reader) unknown(key string) error {
	if r.driver == RawExec && (key == "cgroup_v1_override" || key == "cgroup_v2_override") {
		return fmt.Errorf("the raw_exec setting %q is not supported by this release of Berth: remove it", key)
	}
	known := keys[r.driver]
	if meant := suggest.Closest(key, known); meant != "" {
		return fmt.Errorf("%s has no setting %q: did you mean %q?", r.driver, key, meant)
	}
	last := len(known) - 1
	return fmt.Errorf("%s has no setting %q: it takes %s and %s", r.driver, key, strings.Join(known[:last], ", "), known[last])
}

// pending reports whether only the node can judge a value.
func (r *reader) pending(text string) bool { return r.hasReferences && strings.Contains(text, "${") }

func (r *reader) workDir(value any) (string, error) {
	dir, err := oneString("work_dir", value)
	if dir != "" && !path.IsAbs(dir) && (!r.hasReferences || !strings.HasPrefix(dir, "${")) {
		return "", fmt.Errorf("work_dir %q is not an absolute path: start it with ${NOMAD_TASK_DIR} or /", dir)
	}
	return dir, err
}

func (r *reader) oomScore(value any) (int, error) {
	digits, _ := scalar(value)
	score, err := strconv.Atoi(digits)
	if !r.pending(digits) && (err != nil || score < 0 || score > 1000) {
		return 0, errors.New("oom_score_adj must be a whole number from 0 to 1000")
	}
	return score, nil
}

func (r *reader) mode(key string, value any) (string, error) {
	mode, err := oneString(key, value)
	if mode != "" && mode != ModePrivate && mode != ModeHost && !r.pending(mode) {
		return "", fmt.Errorf("%s must be %q or %q, not %q", key, ModePrivate, ModeHost, mode)
	}
	return mode, err
}

func (r *reader) capabilities(key string, value any) ([]string, error) {
	names, err := list(key, value, `["net_raw"]`)
	for i := 0; err == nil && i < len(names); i++ {
		if !r.pending(names[i]) {
			names[i], err = ParseCapability(names[i])
		}
	}
	return names, err
}

func oneString(key string, value any) (string, error) {
	text, ok := value.(string)
	if !ok {
		return "", errors.New(key + " must be one string")
	}
	return text, nil
}

// scalar converts as HCL does, so that args = [8080] works.
func scalar(value any) (string, bool) {
	switch value := value.(type) {
	case string:
		return value, true
	case float64:
		return strconv.FormatFloat(value, 'f', -1, 64), true
	case nil, []any, []string, map[string]any:
		return "", false
	}
	return fmt.Sprint(value), true
}

func list(key string, value any, example string) ([]string, error) {
	if texts, ok := value.([]string); ok {
		return slices.Clone(texts), nil
	}
	items, ok := value.([]any)
	texts := make([]string, len(items))
	for i := 0; ok && i < len(items); i++ {
		texts[i], ok = scalar(items[i])
	}
	if !ok {
		return nil, fmt.Errorf("%s must be a list of strings, such as %s", key, example)
	}
	return texts, nil
}
