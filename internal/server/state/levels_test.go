package state

import (
	"cmp"
	"flag"
	"fmt"
	"maps"
	"os"
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/shoenig/test/must"
	"github.com/tinylib/msgp/msgp"

	"github.com/berth-scheduler/berth/internal/feature"
	structs "github.com/berth-scheduler/berth/nomad-structs"
)

var updateFields = flag.Bool("update-fields", false, "rewrite the list of stored fields of the level that is not released yet")

// inventory has a line for each command, kind of row and field that is stored, with the lowest level at which it can be.
type inventory struct {
	t      *testing.T
	levels map[string]int
}

func (v inventory) add(line string, stored reflect.Type, level int) {
	if known, ok := v.levels[line]; ok && known <= level {
		return
	}
	v.levels[line] = level
	inner := feature.StructIn(stored)
	if inner == nil {
		return
	}
	for field := range feature.Fields(inner) {
		key, options, _ := strings.Cut(field.Tag.Get("msg"), ",")
		if field.Level > feature.First && !strings.Contains(options, "omitempty") {
			v.t.Errorf("%s needs omitempty, or it is written below its level", field.Name)
		}
		owner, own, _ := strings.Cut(field.Name, ".")
		name := fmt.Sprintf("field %s.%s", owner, cmp.Or(key, own)) // a tag keeps the stored name of a renamed field
		v.add(name+" "+encodedAs(field.Type), field.Type, max(level, field.Level))
	}
}

// addTableCommand lists the fields of a Put or a Delete under the names that they are stored by.
func (v inventory) addTableCommand(command commandType, stored reflect.Type) {
	row, isPut := stored.FieldByName("Row")
	if !isPut {
		for field := range feature.Fields(reflect.TypeFor[RowName]()) {
			line := fmt.Sprintf("field %s.%s %s", command.name, field.StructField.Name, encodedAs(field.Type))
			v.add(line, field.Type, max(command.level, field.Level))
		}
		return
	}
	encoded, err := command.blank().MarshalMsg(nil)
	must.NoError(v.t, err)
	fields, _, err := msgp.ReadMapStrIntfBytes(encoded, nil)
	must.NoError(v.t, err)
	for key := range fields {
		v.add(fmt.Sprintf("field %s.%s %s", command.name, key, encodedAs(row.Type)), row.Type, command.level)
	}
}

// encodedAs describes a type by what decides its encoding, so that moving it to another package changes nothing.
func encodedAs(t reflect.Type) string {
	switch t.Kind() {
	case reflect.Pointer:
		return "*" + encodedAs(t.Elem())
	case reflect.Slice, reflect.Array:
		return "[]" + encodedAs(t.Elem())
	case reflect.Map:
		return "map[" + encodedAs(t.Key()) + "]" + encodedAs(t.Elem())
	case reflect.Struct:
		return t.Name()
	default:
		return t.Kind().String()
	}
}

func takeInventory(t *testing.T) map[string]int {
	v := inventory{t, map[string]int{}}
	for kind, command := range commandTypes {
		line, stored := fmt.Sprintf("command %d %s", kind, command.name), reflect.TypeOf(command.blank()).Elem()
		if _, own := ownCommands[kind]; own {
			v.add(line, stored, command.level)
		} else {
			v.levels[line] = command.level
			v.addTableCommand(command, stored)
		}
	}
	rows := []tableInfo{{frame: frameMarks, row: reflect.TypeFor[Marks]()}, {frame: frameOldJob, row: reflect.TypeFor[structs.Job]()}}
	for _, declared := range allTables {
		rows = append(rows, declared.info())
	}
	for _, info := range rows {
		if info.frame != 0 {
			v.add(fmt.Sprintf("row %d %s", info.frame, info.row.Name()), info.row, max(feature.First, info.level))
		}
	}
	return v.levels
}

func TestStoredFields(t *testing.T) {
	levels := takeInventory(t)
	for level := feature.First; level <= feature.Latest; level++ {
		var found []string
		for _, line := range slices.Sorted(maps.Keys(levels)) {
			if levels[line] == level {
				found = append(found, line)
			}
		}
		path := fmt.Sprintf("testdata/fields/level-%d.txt", level)
		added := "is not listed: run this test with -update-fields"
		removed := "is gone: run this test with -update-fields"
		if level <= feature.Released {
			added = fmt.Sprintf("is new, so it needs a level above %d: see docs/contributing/architecture.md", feature.Released)
			removed = "was released, so it may not be removed, renamed or retyped"
		} else if *updateFields {
			must.NoError(t, os.WriteFile(path, []byte(strings.Join(found, "\n")+"\n"), 0o644))
		}
		content, err := os.ReadFile(path)
		must.NoError(t, err)
		listed := strings.FieldsFunc(string(content), func(r rune) bool { return r == '\n' })
		for _, line := range found {
			if !slices.Contains(listed, line) {
				t.Errorf("%s: %q %s", path, line, added)
			}
		}
		for _, line := range listed {
			if !slices.Contains(found, line) {
				t.Errorf("%s: %q %s", path, line, removed)
			}
		}
	}
}

func TestCommandNeedsTheLevelOfItsFields(t *testing.T) {
	plan := func(stage structs.TaskStage) Command {
		resources := &structs.AllocatedResources{Tasks: []structs.AllocatedTask{{Name: "t", Stage: stage}}}
		return &CommitPlans{Plans: []Plan{{}, {Groups: []structs.GroupPlacements{{Resources: resources}}}}}
	}
	must.Eq(t, feature.Need{Level: feature.First}, Needs(plan(structs.StageWhole)))
	must.Eq(t, feature.Need{Level: feature.SharedRoom, Field: "AllocatedTask.Stage"}, Needs(plan(structs.StageMain)))
}
