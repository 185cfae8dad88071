package command

import (
	"os"
	"strings"

	"github.com/spf13/cobra"

	"github.com/berth-scheduler/berth/agent"
	"github.com/berth-scheduler/berth/command/internal/cli"
	"github.com/berth-scheduler/berth/internal/ops/doctor"
)

// packagedConfig is where the systemd unit has its configuration.
const packagedConfig = "/etc/berth.d"

func newDoctorCommand() *cobra.Command {
	var sources agent.Sources
	cmd := &cobra.Command{
		Use:   "doctor",
		Short: "Check that this host is ready for an agent",
		Long: `Check that this host is ready for an agent, and say how to fix what is not. Give it
the agent's flags, and run it as the agent's user. Without any, it reads ` + packagedConfig + ` or,
if there is none, checks for "berth agent -dev". It changes nothing, contacts only
what the configuration names, and exits with 1 if a check fails.`,
		Example: `berth doctor
berth doctor -config client.hcl`,
		Args:              cli.Takes(0, 0),
		ValidArgsFunction: cobra.NoFileCompletions,
	}
	addAgentFlags(cmd, &sources)
	asJSON := cmd.Flags().Bool("json", false, "Print the findings as JSON")
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		report := diagnose(cmd, sources)
		out := cli.NewPrinter(cmd, cmd.OutOrStdout())
		counts := map[doctor.Status]int{}
		for _, finding := range report {
			counts[finding.Status]++
		}
		if !*asJSON {
			findings(out, report)
			out.Heading("%s, %s", cli.Count(counts[doctor.Failure], "failure"), cli.Count(counts[doctor.Warning], "warning"))
		} else if err := out.JSON(report); err != nil {
			return err
		}
		if counts[doctor.Failure] > 0 {
			return cli.ExitCode(1)
		}
		return nil
	}
	return cmd
}

func diagnose(cmd *cobra.Command, sources agent.Sources) (report doctor.Report) {
	read := "valid"
	if !sources.Dev && len(sources.Paths)+len(sources.Settings) == 0 {
		if _, err := os.Stat(packagedConfig); err == nil {
			sources.Paths = []string{packagedConfig}
			read = packagedConfig + " is valid"
		} else {
			sources.Dev = true
			read = `none is given, so this is for "berth agent -dev"`
		}
	}
	config, err := agent.LoadConfig(sources)
	report.Check("configuration", err, doctor.Failure, read)
	if err != nil {
		return report
	}
	return append(report, agent.Diagnose(cmd.Context(), config)...)
}

func findings(p *cli.Printer, report doctor.Report) {
	colors, width := map[doctor.Status]cli.Color{doctor.Warning: cli.Yellow, doctor.Failure: cli.Red}, 0
	for _, finding := range report {
		width = max(width, len(finding.Check))
	}
	for _, finding := range report {
		for line := range strings.SplitSeq(finding.Message, "\n") {
			p.Paintf(colors[finding.Status], "%-7s  %-*s  %s", finding.Status, width, finding.Check, line)
		}
	}
}
