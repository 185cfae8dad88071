package drivers

import (
	"cmp"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/berth-scheduler/berth/internal/auth/consent"
	structs "github.com/berth-scheduler/berth/nomad-structs"
)

const (
	// someAlloc stands for the ID of an allocation that is yet to be made.
	someAlloc = "ALLOC_ID"
	// maxDepth and maxValue bound the work on variables that refer to one another.
	maxDepth, maxValue = 4, 4096
)

var reference = regexp.MustCompile(`\$?` + structs.ReferencePattern)

// Forecast is a task before it has a node. It has the values that its job gives to references.
type Forecast struct {
	task consent.Task
	// NodeReferences, such as ${meta.data}, make its needs differ from node to node.
	NodeReferences []string
}

// Foresee keeps only the keys that bear on consent.
func Foresee(job *structs.Job, group *structs.TaskGroup, task *structs.Task) *Forecast {
	f := &Forecast{task: consent.TaskOf(task, someAlloc)}
	f.task.Config = nil
	for _, key := range Lookup(task.Driver).ConsentKeys {
		if value, set := task.Config[key]; set {
			if f.task.Config == nil {
				f.task.Config = map[string]any{}
			}
			f.task.Config[key] = value
		}
	}
	for range maxDepth {
		found := false
		f.task = expandTask(f.task, func(ref string) (string, bool) {
			value, known := jobValue(strings.TrimPrefix(ref[2:len(ref)-1], "env."), job, group, task)
			found = found || known
			return value, known
		})
		if !found {
			break
		}
	}
	expandTask(f.task, func(ref string) (string, bool) {
		if area, _, _ := strings.Cut(ref[2:], "."); area == "node" || area == "attr" || area == "meta" {
			f.NodeReferences = append(f.NodeReferences, ref)
		}
		return "", false
	})
	return f
}

func jobValue(name string, job *structs.Job, group *structs.TaskGroup, task *structs.Task) (value string, known bool) {
	switch name {
	case "NOMAD_ALLOC_ID":
		return someAlloc, true
	case "NOMAD_ALLOC_DIR":
		return "/alloc", true
	case "NOMAD_TASK_DIR":
		return "/local", true
	case "NOMAD_SECRETS_DIR":
		return "/secrets", true
	}
	if key, ok := strings.CutPrefix(name, "NOMAD_META_"); ok {
		value = cmp.Or(task.Meta[key], group.Meta[key], job.Meta[key])
	}
	value = cmp.Or(task.Env[name], value)
	// A template may set the variable anew.
	return value, value != "" && !slices.ContainsFunc(task.Templates, func(t *structs.Template) bool { return t.Envvars })
}

// Key is the same for forecasts whose needs are.
func (f *Forecast) Key() string { return fmt.Sprintf("%#v", f.task) }

// Needs leaves out those that depend on a value that only the node will have. onNode,
// which may be nil, resolves NodeReferences.
func (f *Forecast) Needs(onNode func(reference string) (string, bool)) []consent.Need {
	task := f.task
	if onNode != nil {
		task = expandTask(task, onNode)
	}
	return slices.DeleteFunc(Needs(task), func(need consent.Need) bool {
		decided := need.DecidedByStart && !strings.HasPrefix(need.Value, "${")
		return strings.Contains(need.Value, "${") && !decided
	})
}

func expandTask(t consent.Task, lookup func(reference string) (string, bool)) consent.Task {
	t.User = expandText(t.User, lookup)
	if t.Config != nil {
		t.Config = expandValue(t.Config, lookup).(map[string]any)
	}
	return t
}

func expandValue(value any, lookup func(string) (string, bool)) any {
	switch value := value.(type) {
	case string:
		return expandText(value, lookup)
	case []string:
		return expandList(value, lookup)
	case []any:
		return expandList(value, lookup)
	case map[string]any:
		expanded := make(map[string]any, len(value))
		for key, item := range value {
			expanded[key] = expandValue(item, lookup)
		}
		return expanded
	}
	return value
}

func expandList[T any](list []T, lookup func(string) (string, bool)) []any {
	expanded := make([]any, len(list))
	for i, item := range list {
		expanded[i] = expandValue(item, lookup)
	}
	return expanded
}

func expandText(text string, lookup func(string) (string, bool)) string {
	size := len(text)
	return reference.ReplaceAllStringFunc(text, func(ref string) string {
		if strings.HasPrefix(ref, "$$") {
			return ref
		}
		value, known := lookup(ref)
		size += len(value)
		if !known || size > maxValue {
			return ref
		}
		return value
	})
}
