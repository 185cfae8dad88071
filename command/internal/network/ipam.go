// Package network has the commands for address pools, services and network policies.
package network

import (
	"cmp"
	"net/url"
	"slices"

	"github.com/spf13/cobra"

	"github.com/berth-scheduler/berth/command/internal/cli"
	"github.com/berth-scheduler/berth/internal/api"
	structs "github.com/berth-scheduler/berth/nomad-structs"
)

func IPAMCommand() *cobra.Command {
	return cli.NewGroup("ipam", "Manage address pools, and see who holds their addresses",
		cli.NewGroup("pool", "Manage the pools from which allocations get addresses",
			newIPPoolApplyCommand(), newIPPoolStatusCommand(), newIPPoolDeleteCommand()),
		cli.NewGroup("claim", "See who holds an address, and who waits for one", newClaimListCommand()),
	)
}

func newClaimListCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "list",
		Short: "List the claims on pool addresses, with the reason for each that waits",
		Long:  "List the claims on pool addresses, with the reason for each that waits.\nUnless a namespace is named, the list covers all that you may read.",
		Example: `berth ipam claim list -waiting
			berth ipam claim list -pool backend -job api -json`,
		Args: cli.Takes(0, 0),
	}
	job := cmd.Flags().String("job", "", "List only the claims of the job with this `ID`")
	pool := cmd.Flags().String("pool", "", "List only the claims on the pool with this `name`")
	waiting := cmd.Flags().Bool("waiting", false, "List only the claims that are not ready")
	cli.AddPageFlags(cmd)
	cli.AddVerboseFlag(cmd)
	cli.AddFormatFlags(cmd)
	return cli.Connected(cmd, func(s *cli.Session, _ []string) error {
		query := url.Values{
			"namespace": {cmp.Or(s.Client.Namespace, api.AllNamespaces)}, "job": {*job},
			"pool": {*pool}, "waiting": cli.FlagValue(*waiting),
		}
		return cli.ShowList(s, "ipam/claims", query, "No claims found", func(claims []api.AddressClaim) { showClaims(s, claims) })
	})
}

// showClaims prints a row for each claim, and then each distinct complaint once.
func showClaims(s *cli.Session, claims []api.AddressClaim) {
	type complaint struct {
		group string
		api.Condition
	}
	var complaints []complaint
	counts := map[complaint]int{}
	t := cli.Table{{"Namespace", "Job", "Group", "Alloc ID", "Network", "Pool", "Address", "State", "Ready", "Reason"}}
	namespaced := slices.ContainsFunc(claims, func(c api.AddressClaim) bool { return c.Namespace != structs.DefaultNamespace })
	for _, c := range claims {
		t.Add(c.Namespace, c.JobID, c.TaskGroup, cmp.Or(s.ID(c.AllocID), "-"), c.Network, cmp.Or(c.Pool, "-"), cmp.Or(c.Address, "-"),
			c.State, c.Ready.Status, cmp.Or(c.Ready.Reason, "-"))
		if c.Ready.Status {
			continue
		}
		same := complaint{c.JobID + "." + c.TaskGroup, c.Ready}
		if namespaced {
			same.group += " in " + c.Namespace
		}
		counts[same]++
		if counts[same] == 1 {
			complaints = append(complaints, same)
		}
	}
	if !namespaced {
		t.Drop("Namespace")
	}
	s.Table(t)
	for _, c := range complaints {
		s.Linef("")
		s.Paintf(cli.Yellow, "%s: %s not ready (%s)", c.group, cli.Count(counts[c], "claim"), c.Reason)
		s.Linef("  %s", c.Message)
	}
}
