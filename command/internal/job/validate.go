package job

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/spf13/cobra"

	"github.com/berth-scheduler/berth/command/internal/cli"
	"github.com/berth-scheduler/berth/internal/api"
	apiclient "github.com/berth-scheduler/berth/internal/api/client"
)

// validateTimeout is how long a server has before the local check stands alone.
const validateTimeout = 5 * time.Second

func newJobValidateCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "validate FILE",
		Short: "Check a job file for mistakes",
		Long: `Check a job file for mistakes, and name the line of each. This needs no cluster.
If an agent answers, it checks the job's region, namespace and node pool too.`,
		Example:           "berth job validate web.nomad.hcl",
		Args:              cli.Takes(1, 1),
		ValidArgsFunction: cli.CompletesFiles,
	}
	addJobFileFlags(cmd)
	return cli.Connected(cmd, validateJob)
}

func validateJob(s *cli.Session, args []string) error {
	file, err := loadJobFile(s, args[0])
	if err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(s.Ctx, validateTimeout)
	defer cancel()
	var result api.JobValidateResponse
	err = s.Client.Put(ctx, "validate/job", nil, api.JobRequest{Job: file.Job}, &result)
	if _, unreachable := errors.AsType[*apiclient.UnreachableError](err); unreachable || errors.Is(err, context.DeadlineExceeded) {
		s.Stderr.Linef("No agent answers at %s, so the job's region, namespace and node pool were not checked", s.Client.Address)
	} else if err != nil {
		return err
	}
	s.Warn(result.Warnings)
	if result.Error != "" {
		return fmt.Errorf("%s: %s", args[0], result.Error)
	}
	s.Paintf(cli.Green, "Job validation successful")
	return nil
}
