package rawexec

import (
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
)

type config struct {
	command string
	args    []string
	workDir string
}

func parseConfig(block map[string]any) (c config, err error) {
	for _, key := range slices.Sorted(maps.Keys(block)) {
		switch value := block[key]; {
		case value == nil:
		case key == "command":
			c.command, err = text(value)
		case key == "args":
			c.args, err = texts(value)
		case key == "work_dir":
			if c.workDir, err = text(value); err == nil {
				err = checkWorkDir(c.workDir)
			}
		default:
			err = errors.New("raw_exec supports only command, args and work_dir")
		}
		if err != nil {
			return c, fmt.Errorf("config %q: %w", key, err)
		}
	}
	if c.command == "" {
		return c, errors.New(`config "command" is required`)
	}
	return c, nil
}

func checkWorkDir(dir string) error {
	if dir == "" {
		return nil
	}
	if !filepath.IsAbs(dir) {
		return fmt.Errorf("%q is not an absolute path", dir)
	}
	if info, err := os.Stat(dir); err != nil || !info.IsDir() {
		return fmt.Errorf("%q is not a directory on this node", dir)
	}
	return nil
}

// text converts a scalar as HCL does, so that args = [8080] works.
func text(value any) (string, error) {
	switch value := value.(type) {
	case string:
		return value, nil
	case float64:
		return strconv.FormatFloat(value, 'f', -1, 64), nil
	case bool, int, int64, uint64:
		return fmt.Sprint(value), nil
	}
	return "", errors.New("a string is required")
}

func texts(value any) ([]string, error) {
	list, ok := value.([]any)
	if !ok {
		return nil, errors.New("a list of strings is required")
	}
	result := make([]string, len(list))
	for i, item := range list {
		var err error
		if result[i], err = text(item); err != nil {
			return nil, fmt.Errorf("element %d: %w", i, err)
		}
	}
	return result, nil
}

// findProgram looks in the task's local directory, then in the task's own, then
// along each search path.
func findProgram(command, taskDir string, searchPaths ...string) (string, error) {
	var candidates []string
	if filepath.IsAbs(command) {
		candidates = append(candidates, command)
	}
	candidates = append(candidates, filepath.Join(taskDir, "local", command), filepath.Join(taskDir, command))
	if !strings.Contains(command, "/") {
		for _, dir := range filepath.SplitList(strings.Join(searchPaths, ":")) {
			if filepath.IsAbs(dir) {
				candidates = append(candidates, filepath.Join(dir, command))
			}
		}
	}
	problem := fmt.Errorf("binary %q could not be found", command)
	for _, path := range candidates {
		switch info, err := os.Stat(path); {
		case err != nil || !info.Mode().IsRegular():
		case info.Mode()&0o111 == 0:
			problem = fmt.Errorf("%s is not executable: give it the execute permission", path)
		default:
			return path, nil
		}
	}
	return "", problem
}
