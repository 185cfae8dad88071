package command

import (
	"fmt"
	"slices"
	"strings"

	"github.com/berth-scheduler/berth/internal/api/jobdiff"
)

// diffLine prints one line of a diff, marked with its type of change.
func (s *session) diffLine(depth int, change, text string, notes ...string) {
	mark, c := "   ", plain
	switch change {
	case jobdiff.Added:
		mark = "+  "
		c = green
	case jobdiff.Deleted:
		mark = "-  "
		c = red
	case jobdiff.Edited:
		mark = "+/-"
		c = yellow
	}
	if len(notes) > 0 {
		text += " (" + strings.Join(notes, ", ") + ")"
	}
	s.paintf(c, "%s %s%s", mark, strings.Repeat("  ", depth), text)
}

func (s *session) jobDiff(job *jobdiff.JobDiff) {
	s.diffLine(0, job.Type, fmt.Sprintf("Job: %q", job.ID))
	s.diffContents(1, s.expands(job.Type), job.Fields, job.Objects)
	for _, group := range job.TaskGroups {
		var updates []string
		for _, kind := range sortedKeys(group.Updates) {
			updates = append(updates, fmt.Sprintf("%d %s", group.Updates[kind], kind))
		}
		s.diffLine(1, group.Type, fmt.Sprintf("Task Group: %q", group.Name), updates...)
		s.diffContents(2, s.expands(group.Type), group.Fields, group.Objects)
		for _, task := range group.Tasks {
			s.diffLine(2, task.Type, fmt.Sprintf("Task: %q", task.Name), task.Annotations...)
			s.diffContents(3, s.expands(task.Type), task.Fields, task.Objects)
		}
	}
}

// expands reports whether to list what is inside a job, group or task. For one
// that is added or deleted, that is every setting with every default.
func (s *session) expands(change string) bool { return change == jobdiff.Edited || s.verbose }

func (s *session) diffContents(depth int, expand bool, fields []*jobdiff.FieldDiff, objects []*jobdiff.ObjectDiff) {
	if !expand {
		return
	}
	for _, field := range fields {
		value := fmt.Sprintf("%q", field.New)
		switch field.Type {
		case jobdiff.None:
			if !s.verbose && slices.Contains([]string{"", "0", "false"}, field.New) {
				continue // no help in recognising the block
			}
		case jobdiff.Deleted:
			value = fmt.Sprintf("%q", field.Old)
		case jobdiff.Edited:
			value = fmt.Sprintf("%q => %q", field.Old, field.New)
		}
		s.diffLine(depth, field.Type, field.Name+": "+value, field.Annotations...)
	}
	for _, object := range objects {
		s.diffLine(depth, object.Type, object.Name)
		s.diffContents(depth+1, true, object.Fields, object.Objects)
	}
}
