package network

import (
	"fmt"
	"net/url"
	"strings"

	"github.com/spf13/cobra"

	"github.com/berth-scheduler/berth/command/internal/cli"
	"github.com/berth-scheduler/berth/internal/api"
)

const exitDenied = cli.ExitCode(2)

func newCheckCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "check FROM-JOB TO-JOB PORT",
		Short: "Say whether one job may call another, and by which rule",
		Long: `Say whether the network policies let one job call a port of another, and by which rule.
PORT is the callee's own port, by number or label. No call is made.

Every group of FROM-JOB is checked against each group of TO-JOB that declares the port or,
if none does, against all. The exit code is 0 if all are allowed, 2 if not, and 1 on an error.`,
		Example: `berth network check api db 5432
			berth network check -from-namespace web -to-namespace data -from-group app api db sql`,
		Args:              cli.Takes(3, 3),
		ValidArgsFunction: cli.Completes(api.SearchJobs),
	}
	for _, end := range []string{"from", "to"} {
		job := strings.ToUpper(end) + "-JOB"
		cmd.Flags().String(end+"-namespace", "", "The `namespace` of "+job+", if it is not the command's")
		cmd.Flags().String(end+"-group", "", "Check only this `group` of "+job)
	}
	cli.AddFormatFlags(cmd)
	return cli.Connected(cmd, func(s *cli.Session, args []string) error {
		query := url.Values{"from": {args[0]}, "to": {args[1]}, "port": {args[2]}}
		for _, flag := range []string{"from-namespace", "from-group", "to-namespace", "to-group"} {
			if value := s.Flag(flag); value != "" {
				query.Set(strings.ReplaceAll(flag, "-", "_"), value)
			}
		}
		check, err := cli.Fetch[api.NetworkCheck](s, "network/check", query)
		switch {
		case err != nil:
		case s.WantsData():
			err = s.PrintData(check)
		default:
			showCheck(s, check)
		}
		if err == nil && !check.Allowed {
			return exitDenied
		}
		return err
	})
}

func showCheck(s *cli.Session, check api.NetworkCheck) {
	word := map[bool]string{true: "allowed", false: "denied"}
	for _, call := range check.Calls {
		verdict, color := "Denied", cli.Red
		if call.Allowed {
			verdict, color = "Allowed", cli.Green
		}
		s.Paintf(color, "%s: %s to %s, port %d", verdict, describeEnd(call.From), describeEnd(call.To), call.Port)
		s.Linef("  Out of the caller, %s: %s", word[call.Egress.Allowed], call.Egress.Reason)
		s.Linef("  Into the callee, %s: %s", word[call.Ingress.Allowed], call.Ingress.Reason)
	}
	s.Warn(strings.Join(check.Warnings, "\n"))
}

func describeEnd(end api.NetworkEnd) string {
	text := fmt.Sprintf("%s.%s in %s", end.JobID, end.TaskGroup, end.Namespace)
	if end.Address != "" {
		text += " (as " + end.Address + ")"
	}
	return text
}
