package job

import (
	"os"
	"strings"

	"github.com/spf13/cobra"

	"github.com/berth-scheduler/berth/command/internal/cli"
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

// jobFileArguments returns the flags that another command needs to read the job file as this one did.
func jobFileArguments(s *cli.Session) string {
	var arguments strings.Builder
	for _, name := range []string{"var", "var-file"} {
		for _, value := range s.ListFlag(name) {
			arguments.WriteString(" -" + name + " " + cli.ShellQuote(value))
		}
	}
	if s.Is("json") {
		arguments.WriteString(" -json")
	}
	if !s.Is("hcl2-strict") {
		arguments.WriteString(" -hcl2-strict=false")
	}
	return arguments.String()
}

// parseJobFile reads a job as it is written, without defaults or checks.
func parseJobFile(s *cli.Session, path string) (*jobfile.File, error) {
	name, text, err := cli.ReadInput(s.Cmd, path)
	if err != nil {
		return nil, err
	}
	// Beside -t, -json is about the output.
	return jobfile.Parse(s.Cmd.Context(), jobfile.Input{
		Filename: name, Source: text, Vars: s.ListFlag("var"), VarFiles: s.ListFlag("var-file"), Env: os.Environ(),
		AllowFS: true, JSON: s.Is("json") && s.Cmd.Flags().Lookup("t") == nil, Strict: s.Is("hcl2-strict"),
	})
}

// loadJobFile reads and checks a job, and moves the session to the namespace that it names.
func loadJobFile(s *cli.Session, path string) (*jobfile.File, error) {
	file, err := parseJobFile(s, path)
	if err != nil {
		return nil, err
	}
	if named := file.Job.Namespace; named != "" {
		if asked := s.Flag("namespace"); asked != "" && asked != named {
			s.Warn("-namespace has no effect, since the job file names the namespace " + named)
		}
		s.Client.Namespace = named
	}
	warnings, err := file.Check()
	s.Warn(strings.Join(warnings, "\n"))
	return file, err
}
