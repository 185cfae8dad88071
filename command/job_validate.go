package command

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/spf13/cobra"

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
		Args:              takes(1, 1),
		ValidArgsFunction: completesFiles,
	}
	addJobFileFlags(cmd)
	return connected(cmd, validateJob)
}

func validateJob(s *session, args []string) error {
	file, err := s.loadJobFile(args[0])
	if err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(s.ctx, validateTimeout)
	defer cancel()
	var verdict api.JobValidateResponse
	err = s.client.Put(ctx, "validate/job", nil, api.JobRequest{Job: file.Job}, &verdict)
	if _, unreachable := errors.AsType[*apiclient.UnreachableError](err); unreachable || errors.Is(err, context.DeadlineExceeded) {
		s.stderr.linef("No agent answers at %s, so the job's region, namespace and node pool were not checked", s.client.Address)
	} else if err != nil {
		return err
	}
	s.warn(verdict.Warnings)
	if verdict.Error != "" {
		return fmt.Errorf("%s: %s", args[0], verdict.Error)
	}
	s.paintf(green, "Job validation successful")
	return nil
}
