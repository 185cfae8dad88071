package job

import (
	"fmt"
	"slices"
	"strings"

	"github.com/berth-scheduler/berth/command/internal/cli"
	"github.com/berth-scheduler/berth/internal/api/jobdiff"
)

// diffLine prints one line of a diff, marked with its type of change.
func diffLine(s *cli.Session, depth int, change, text string, notes ...string) {
	mark, c := "   ", cli.Plain
	switch change {
	case jobdiff.Added:
		mark = "+  "
		c = cli.Green
	case jobdiff.Deleted:
		mark = "-  "
		c = cli.Red
	case jobdiff.Edited:
		mark = "+/-"
		c = cli.Yellow
	}
	if len(notes) > 0 {
		text += " (" + strings.Join(notes, ", ") + ")"
	}
	s.Paintf(c, "%s %s%s", mark, strings.Repeat("  ", depth), text)
}

func jobDiff(s *cli.Session, job *jobdiff.JobDiff) {
	diffLine(s, 0, job.Type, fmt.Sprintf("Job: %q", job.ID))
	diffContents(s, 1, expands(s, job.Type), job.Fields, job.Objects)
	for _, group := range job.TaskGroups {
		var updates []string
		for _, kind := range cli.SortedKeys(group.Updates) {
			updates = append(updates, fmt.Sprintf("%d %s", group.Updates[kind], kind))
		}
		diffLine(s, 1, group.Type, fmt.Sprintf("Task Group: %q", group.Name), updates...)
		diffContents(s, 2, expands(s, group.Type), group.Fields, group.Objects)
		for _, task := range group.Tasks {
			diffLine(s, 2, task.Type, fmt.Sprintf("Task: %q", task.Name), task.Annotations...)
			diffContents(s, 3, expands(s, task.Type), task.Fields, task.Objects)
		}
	}
}

// expands reports whether to list what is inside a job, group or task. For one
// that is added or deleted, that is every setting with every default.
func expands(s *cli.Session, change string) bool { return change == jobdiff.Edited || s.Verbose }

func diffContents(s *cli.Session, depth int, expand bool, fields []*jobdiff.FieldDiff, objects []*jobdiff.ObjectDiff) {
	if !expand {
		return
	}
	for _, field := range fields {
		value := fmt.Sprintf("%q", field.New)
		switch field.Type {
		case jobdiff.None:
			if !s.Verbose && slices.Contains([]string{"", "0", "false"}, field.New) {
				continue // no help in recognising the block
			}
		case jobdiff.Deleted:
			value = fmt.Sprintf("%q", field.Old)
		case jobdiff.Edited:
			value = fmt.Sprintf("%q => %q", field.Old, field.New)
		}
		diffLine(s, depth, field.Type, field.Name+": "+value, field.Annotations...)
	}
	for _, object := range objects {
		diffLine(s, depth, object.Type, object.Name)
		diffContents(s, depth+1, true, object.Fields, object.Objects)
	}
}
