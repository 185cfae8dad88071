package operator

import (
	"github.com/spf13/cobra"

	"github.com/berth-scheduler/berth/command/internal/cli"
)

func SystemCommand() *cobra.Command {
	return cli.NewGroup("system", "Tidy the cluster's state", newSystemGCCommand())
}

func newSystemGCCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "gc",
		Short: "Forget finished jobs, evaluations, allocations and nodes now",
		Long: "Forget finished jobs, evaluations, allocations and nodes now, however recently they ended.\n" +
			"A down node that still holds something stays: see \"berth node purge\".",
		Example: "berth system gc",
		Args:    cli.Takes(0, 0),
	}
	return cli.Connected(cmd, func(s *cli.Session, _ []string) error { return s.Client.Put(s.Ctx, "system/gc", nil, nil, nil) })
}
