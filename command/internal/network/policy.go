package network

import (
	"cmp"
	"fmt"
	"net/url"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/berth-scheduler/berth/command/internal/cli"
	"github.com/berth-scheduler/berth/internal/api"
	"github.com/berth-scheduler/berth/internal/resource/netpolicy"
	"github.com/berth-scheduler/berth/internal/spec/objectfile"
	structs "github.com/berth-scheduler/berth/nomad-structs"
)

// Command returns "berth network".
func Command() *cobra.Command {
	return cli.NewGroup("network", "Limit who may call whom, and find out why a call is refused",
		cli.NewGroup("policy", "Manage network policies",
			newPolicyApplyCommand(), newPolicyListCommand(), newPolicyStatusCommand(), newPolicyDeleteCommand()),
		newCheckCommand(),
	)
}

func newPolicyApplyCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "apply FILE",
		Short: "Create or replace network policies",
		Long: `Create or replace the network policies of a file in HCL or JSON (- is stdin) such as:

  policy "db" {
    namespace = "prod"      # default: the command's
    job       = "db"        # whom it covers; also group. With neither, the whole namespace
    ingress {               # repeatable. With any, only what one of them names gets in
      job   = "api"         # also namespace, group; or cidrs
      ports = [5432]        # the allocation's own; default: all
    }
    egress { cidrs = ["10.0.0.0/8"] }
  }

All of the file's policies take effect together, and a mistake changes nothing.
Policies that the file does not name stay as they are.`,
		Example:           "berth network policy apply db.hcl",
		Args:              cli.Takes(1, 1),
		ValidArgsFunction: cli.CompletesFiles,
	}
	return cli.Connected(cmd, func(s *cli.Session, args []string) error {
		name, text, err := cli.ReadInput(cmd, args[0])
		if err != nil {
			return err
		}
		policies, err := objectfile.NetworkPolicy.ParseAll(name, text)
		if err != nil {
			return err
		}
		return applyPolicies(s, policies)
	})
}

func applyPolicies(s *cli.Session, policies []objectfile.Placed[structs.NetworkPolicy]) error {
	var body []api.NetworkPolicy
	for _, policy := range policies {
		body = append(body, api.ShowNetworkPolicy(policy.Object))
		policy.Object.Namespace = cmp.Or(policy.Object.Namespace, s.Client.Namespace, structs.DefaultNamespace)
	}
	var statuses []api.NetworkPolicyStatus
	if err := s.Client.Put(s.Ctx, "network/policies", nil, body, &statuses); err != nil {
		for _, policy := range slices.Backward(policies) {
			if strings.Contains(err.Error(), netpolicy.Title(policy.Object)) {
				return fmt.Errorf("%s: %w", policy.At, err)
			}
		}
		return err
	}
	for i, status := range statuses[:min(len(statuses), len(policies))] {
		s.Linef("Applied %s, which covers %s", netpolicy.Title(policies[i].Object), cli.Count(len(status.Groups), "group"))
		for _, warning := range status.Warnings {
			s.Warn(fmt.Sprintf("%s: policy %q: %s", policies[i].At, status.Policy.Name, warning))
		}
	}
	return nil
}

func newPolicyListCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:     "list",
		Short:   "List the network policies",
		Example: "berth network policy list -namespace '*'",
		Args:    cli.Takes(0, 0),
	}
	cli.AddPageFlags(cmd)
	cli.AddFormatFlags(cmd)
	return cli.Connected(cmd, func(s *cli.Session, _ []string) error { return listPolicies(s) })
}

func listPolicies(s *cli.Session) error {
	return cli.ShowList(s, "network/policies", url.Values{}, "No network policies found", func(policies []api.NetworkPolicy) {
		t := cli.Table{{"Name", "Namespace", "Covers", "Ingress", "Egress", "Description"}}
		for _, p := range policies {
			t.Add(p.Name, p.Namespace, coveredBy(p), countRules(p.Ingress), countRules(p.Egress), p.Description)
		}
		s.Table(t)
	})
}

func coveredBy(p api.NetworkPolicy) string {
	return cmp.Or(selection("", p.Job, p.Group), "the whole namespace")
}

func selection(namespace, job, group string) string {
	var parts []string
	for i, name := range []string{namespace, job, group} {
		if name != "" {
			parts = append(parts, [...]string{"namespace ", "job ", "group "}[i]+name)
		}
	}
	return strings.Join(parts, ", ")
}

func countRules(rules []api.NetworkRule) string {
	if len(rules) == 0 {
		return "not limited"
	}
	return cli.Count(len(rules), "rule")
}

func newPolicyStatusCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:               "status [NAME]",
		Short:             "Show a network policy, whom it covers, and where it is not enforced",
		Example:           "berth network policy status db",
		Args:              cli.Takes(0, 1),
		ValidArgsFunction: completesPolicies,
	}
	cli.AddPageFlags(cmd)
	cli.AddVerboseFlag(cmd)
	cli.AddFormatFlags(cmd)
	return cli.Connected(cmd, func(s *cli.Session, args []string) error {
		if len(args) == 0 {
			return listPolicies(s)
		}
		status, err := cli.Fetch[api.NetworkPolicyStatus](s, api.NetworkPolicyPath(args[0])+"/status", nil)
		if err != nil {
			return err
		}
		if s.WantsData() {
			return s.PrintData(status)
		}
		showPolicy(s, status)
		return nil
	})
}

func showPolicy(s *cli.Session, status api.NetworkPolicyStatus) {
	var head cli.Table
	head.Add("Name", status.Policy.Name)
	head.Add("Namespace", status.Policy.Namespace)
	head.Add("Description", status.Policy.Description)
	head.Add("Covers", coveredBy(status.Policy))
	s.Fields(head)
	s.Section("Ingress", ruleTable("From", status.Policy.Ingress))
	s.Section("Egress", ruleTable("To", status.Policy.Egress))
	groups := cli.Table{{"Job ID", "Task Group", "Network"}}
	for _, group := range status.Groups {
		groups.Add(group.JobID, group.TaskGroup, group.Mode)
	}
	s.Section("Covered Groups", groups)
	unenforced := cli.Table{{"ID", "Job ID", "Task Group", "Node", "Reason"}}
	for _, alloc := range status.Unenforced {
		unenforced.Add(s.ID(alloc.ID), alloc.JobID, alloc.TaskGroup, alloc.NodeName, alloc.Reason)
	}
	s.Section("Allocations Where It Is Not Enforced", unenforced)
	s.Warn(strings.Join(status.Warnings, "\n"))
}

func ruleTable(peer string, rules []api.NetworkRule) cli.Table {
	t := cli.Table{{"Rule", peer, "Ports"}}
	for i, rule := range rules {
		switch whom := cmp.Or(selection(rule.Namespace, rule.Job, rule.Group), joined(rule.CIDRs)); {
		case whom == "" && len(rule.Ports) == 0:
			t.Add(i+1, "nobody", "none")
		default:
			t.Add(i+1, cmp.Or(whom, "anybody"), cmp.Or(joined(rule.Ports), "all"))
		}
	}
	return t
}

func joined[T any](items []T) string {
	texts := make([]string, len(items))
	for i, item := range items {
		texts[i] = fmt.Sprint(item)
	}
	return strings.Join(texts, ", ")
}

func newPolicyDeleteCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:               "delete NAME",
		Short:             "Delete a network policy",
		Example:           "berth network policy delete db",
		Args:              cli.Takes(1, 1),
		ValidArgsFunction: completesPolicies,
	}
	return cli.Connected(cmd, func(s *cli.Session, args []string) error {
		if err := s.Client.Delete(s.Ctx, api.NetworkPolicyPath(args[0]), nil, nil); err != nil {
			return err
		}
		s.Linef("Deleted policy %q", args[0])
		return nil
	})
}

var completesPolicies = cli.CompletesWith(func(s *cli.Session, prefix string) (names []string) {
	policies, _ := cli.Fetch[[]api.NetworkPolicy](s, "network/policies", cli.ByPrefix(prefix)) // a shell has nowhere to show an error
	for _, policy := range policies {
		names = append(names, policy.Name)
	}
	return names
})
