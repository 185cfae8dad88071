package command

import "github.com/spf13/cobra"

func newSystemCommand() *cobra.Command {
	return newGroup("system", "Tidy the cluster's state", newSystemGCCommand())
}

func newSystemGCCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "gc",
		Short: "Forget finished jobs, evaluations, allocations and nodes now",
		Long: "Forget finished jobs, evaluations, allocations and nodes now, however recently they ended.\n" +
			"A down node that still holds something stays: see \"berth node purge\".",
		Example: "berth system gc",
		Args:    takes(0, 0),
	}
	return connected(cmd, func(s *session, _ []string) error { return s.client.Put(s.ctx, "system/gc", nil, nil, nil) })
}
