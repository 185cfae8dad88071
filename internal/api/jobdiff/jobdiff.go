// Package jobdiff compares two versions of a job, in the JSON shape of Nomad's plan.
package jobdiff

import (
	"maps"
	"reflect"
	"slices"

	structs "github.com/berth-scheduler/berth/nomad-structs"
)

// The types of change.
const (
	None    = "None"
	Added   = "Added"
	Deleted = "Deleted"
	Edited  = "Edited"
)

// JobDiff is the difference between two versions of a job.
type JobDiff struct {
	Type       string
	ID         string
	Fields     []*FieldDiff
	Objects    []*ObjectDiff
	TaskGroups []*TaskGroupDiff
}

// TaskGroupDiff is the difference within one group. The planner fills in Updates.
type TaskGroupDiff struct {
	Type    string
	Name    string
	Fields  []*FieldDiff
	Objects []*ObjectDiff
	Tasks   []*TaskDiff
	Updates map[string]uint64
}

// TaskDiff is the difference within one task. The planner fills in Annotations.
type TaskDiff struct {
	Type        string
	Name        string
	Fields      []*FieldDiff
	Objects     []*ObjectDiff
	Annotations []string
}

// ObjectDiff is the difference within a block or list.
type ObjectDiff struct {
	Type    string
	Name    string
	Fields  []*FieldDiff
	Objects []*ObjectDiff
}

// FieldDiff is the difference in one value.
type FieldDiff struct {
	Type        string
	Name        string
	Old, New    string
	Annotations []string
}

// Diff compares two canonicalized jobs, either of which may be nil, leaving out what the
// server sets. Every group and task is listed, by name, whether or not it changed.
func Diff(before, after *structs.Job) *JobDiff {
	own := diffBlock("", reflect.ValueOf(before), reflect.ValueOf(after))
	diff := &JobDiff{Type: own.Type, Fields: changed(own.Fields), Objects: own.Objects}
	groups := pairs[structs.TaskGroup]{}
	for side, job := range []*structs.Job{before, after} {
		if job != nil {
			diff.ID = job.ID
			for _, group := range job.TaskGroups {
				groups.set(side, group.Name, group)
			}
		}
	}
	for _, name := range slices.Sorted(maps.Keys(groups)) {
		group := diffGroup(name, groups[name][0], groups[name][1])
		diff.TaskGroups = append(diff.TaskGroups, group)
		diff.Type = including(diff.Type, group.Type)
	}
	return diff
}

func diffGroup(name string, before, after *structs.TaskGroup) *TaskGroupDiff {
	own := diffBlock(name, reflect.ValueOf(before), reflect.ValueOf(after))
	diff := &TaskGroupDiff{Type: own.Type, Name: name, Fields: changed(own.Fields), Objects: own.Objects}
	annotateCount(diff.Fields, before, after)
	tasks := pairs[structs.Task]{}
	for side, group := range []*structs.TaskGroup{before, after} {
		if group != nil {
			for _, task := range group.Tasks {
				tasks.set(side, task.Name, task)
			}
		}
	}
	for _, name := range slices.Sorted(maps.Keys(tasks)) {
		task := diffBlock(name, reflect.ValueOf(tasks[name][0]), reflect.ValueOf(tasks[name][1]))
		diff.Tasks = append(diff.Tasks, &TaskDiff{Type: task.Type, Name: name, Fields: changed(task.Fields), Objects: task.Objects})
		diff.Type = including(diff.Type, task.Type)
	}
	return diff
}

func annotateCount(fields []*FieldDiff, before, after *structs.TaskGroup) {
	count := func(group *structs.TaskGroup) int {
		if group == nil || group.Count == nil {
			return 0
		}
		return *group.Count
	}
	for _, field := range fields {
		if field.Name == "Count" && count(after) > count(before) {
			field.Annotations = []string{"forces create"}
		} else if field.Name == "Count" && count(after) < count(before) {
			field.Annotations = []string{"forces destroy"}
		}
	}
}

// pairs holds, by name, the old and the new version of something.
type pairs[T any] map[string][2]*T

func (p pairs[T]) set(side int, name string, item *T) {
	pair := p[name]
	pair[side] = item
	p[name] = pair
}

// including returns the type of change of a whole, given that of one more part.
func including(whole, part string) string {
	if whole == None && part != None {
		return Edited
	}
	return whole
}

func changed(fields []*FieldDiff) []*FieldDiff {
	fields = slices.DeleteFunc(fields, func(field *FieldDiff) bool { return field.Type == None })
	if len(fields) == 0 {
		return nil
	}
	return fields
}
