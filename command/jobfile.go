package command

import (
	"os"
	"strings"

	"github.com/spf13/cobra"

	"github.com/berth-scheduler/berth/internal/spec/jobfile"
)

func addVariableFlags(cmd *cobra.Command) {
	cmd.Flags().StringArray("var", nil, "Set a variable as `NAME=VALUE`; may be repeated")
	cmd.Flags().StringArray("var-file", nil, "Read variables from a `file`; may be repeated")
	cmd.Flags().Bool("hcl2-strict", true, "Refuse values for variables that the job does not declare")
}

func addJobFileFlags(cmd *cobra.Command) {
	addVariableFlags(cmd)
	cmd.Flags().Bool("json", false, "Read the job file as JSON")
}

func (s *session) listFlag(name string) []string {
	values, _ := s.cmd.Flags().GetStringArray(name) // declared by addVariableFlags
	return values
}

// jobFileArguments returns the flags that another command needs to read the job file as this one did.
func (s *session) jobFileArguments() string {
	var arguments strings.Builder
	for _, name := range []string{"var", "var-file"} {
		for _, value := range s.listFlag(name) {
			arguments.WriteString(" -" + name + " " + shellQuote(value))
		}
	}
	if s.is("json") {
		arguments.WriteString(" -json")
	}
	if !s.is("hcl2-strict") {
		arguments.WriteString(" -hcl2-strict=false")
	}
	return arguments.String()
}

// parseJobFile reads a job as it is written, without defaults or checks.
func (s *session) parseJobFile(path string) (*jobfile.File, error) {
	name, text, err := readInput(s.cmd, path)
	if err != nil {
		return nil, err
	}
	// Beside -t, -json is about the output.
	return jobfile.Parse(s.cmd.Context(), jobfile.Input{
		Filename: name, Source: text, Vars: s.listFlag("var"), VarFiles: s.listFlag("var-file"), Env: os.Environ(),
		AllowFS: true, JSON: s.is("json") && s.cmd.Flags().Lookup("t") == nil, Strict: s.is("hcl2-strict"),
	})
}

// loadJobFile reads and checks a job, and moves the session to the namespace that it names.
func (s *session) loadJobFile(path string) (*jobfile.File, error) {
	file, err := s.parseJobFile(path)
	if err != nil {
		return nil, err
	}
	if named := file.Job.Namespace; named != "" {
		if asked := s.flag("namespace"); asked != "" && asked != named {
			s.warn("-namespace has no effect, since the job file names the namespace " + named)
		}
		s.client.Namespace = named
	}
	warnings, err := file.Check()
	s.warn(strings.Join(warnings, "\n"))
	return file, err
}
