package jobfile

import (
	"fmt"
	"regexp"
	"strings"

	"github.com/hashicorp/hcl/v2"

	"github.com/berth-scheduler/berth/internal/spec/document"
)

// problems places mistakes by the ranges that HCL gives.
type problems struct{ document.Problems }

func (ps *problems) add(file string, line int, message string) {
	ps.AddError(document.Problem{At: document.Position{Source: file, Line: line}, Message: message})
}

func (ps *problems) addf(at hcl.Range, format string, args ...any) {
	ps.Addf(document.PositionOf(at), format, args...)
}

// addDiagnostics takes over HCL's errors, placing at fallback those that have no position.
func (ps *problems) addDiagnostics(diags hcl.Diagnostics, fallback hcl.Range) {
	for _, diag := range diags {
		if diag.Severity == hcl.DiagError {
			ps.AddError(document.FromDiagnostic(diag, fallback))
		}
	}
}

func (ps *problems) count() int { return len(ps.Problems) }

// positions holds the line of each block and attribute, by the Path of a structs.JobProblem.
type positions map[string]int

// These match a block that a task may have from its group, and one that a group may have from the job.
var (
	fromGroup = regexp.MustCompile(`Tasks\[\d+\]\.(RestartPolicy|Vault|Secrets)\b`)
	fromJob   = regexp.MustCompile(`^TaskGroups\[\d+\]\.(?:(Reschedule)Policy|(Update|Migrate|Vault|Secrets))\b`)
)

// find returns the line of path or, for what the file leaves out, of the block that lacks it.
func (lines positions) find(path string) int {
	for {
		inGroup := fromGroup.ReplaceAllString(path, "$1")
		for _, candidate := range []string{path, inGroup, fromJob.ReplaceAllString(inGroup, "$1$2")} {
			if line, ok := lines[candidate]; ok {
				return line
			}
		}
		if path == "" {
			return 0
		}
		path = path[:max(strings.LastIndexAny(path, ".["), 0)]
	}
}

func childPath(path, name string) string {
	if path == "" {
		return name
	}
	return path + "." + name
}

func itemPath(path string, index int) string {
	return fmt.Sprintf("%s[%d]", path, index)
}
