package access

import (
	"bytes"
	"fmt"
	"net/url"
	"strings"

	"github.com/spf13/cobra"

	"github.com/berth-scheduler/berth/command/internal/cli"
	"github.com/berth-scheduler/berth/internal/api"
	"github.com/berth-scheduler/berth/internal/auth/acl"
	structs "github.com/berth-scheduler/berth/nomad-structs"
)

func policyPath(name string) string { return "acl/policy/" + url.PathEscape(name) }

func newACLPolicyCommand() *cobra.Command {
	return cli.NewGroup("policy", "Manage policies, the rules that tokens carry",
		newPolicyApplyCommand(), newPolicyListCommand(), newPolicyInfoCommand(), newPolicyDeleteCommand())
}

func newPolicyApplyCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "apply NAME FILE",
		Short: "Create or replace a policy",
		Long: "Create or replace a policy from a file (- is stdin) in HCL or JSON, such as:\n\n" +
			"  namespace \"default\" { policy = \"write\" }\n  node { policy = \"read\" }\n\n" +
			"The policy named anonymous holds for requests without a token.\n" +
			"With -namespace, the workload identities of that namespace's jobs hold the policy too.",
		Example:           "berth acl policy apply -description Developers developers developers.hcl",
		Args:              cli.Takes(2, 2),
		ValidArgsFunction: cli.CompletesFiles,
	}
	description := cmd.Flags().String("description", "", "The `text` that describes it")
	var attached structs.JobACL
	cmd.Flags().StringVar(&attached.JobID, "job", "", "Give the policy to the tasks of this `job` in -namespace")
	cmd.Flags().StringVar(&attached.Group, "group", "", "With -job, give it only to this `group`")
	cmd.Flags().StringVar(&attached.Task, "task", "", "With -group, give it only to this `task`")
	return cli.Connected(cmd, func(s *cli.Session, args []string) error {
		attached.Namespace = s.Flag("namespace")
		if attached.Namespace == "" && attached != (structs.JobACL{}) {
			return cli.UsageError(cmd, "-job, -group and -task need -namespace")
		}
		file, rules, err := cli.ReadInput(cmd, args[1])
		if err != nil {
			return err
		}
		if len(bytes.TrimSpace(rules)) == 0 { // as after a failed save or pipe
			return fmt.Errorf("%s is empty, and would take away all that the policy grants: write its rules, or delete the policy", file)
		}
		if _, err := acl.Parse(string(rules)); err != nil {
			return fmt.Errorf("%s is not a valid policy:\n%w", file, err)
		}
		policy := api.ACLPolicy{ACLPolicyStub: api.ACLPolicyStub{Name: args[0], Description: *description}, Rules: string(rules)}
		if attached.Namespace != "" {
			policy.JobACL = &attached
		}
		if err := s.Client.Put(s.Ctx, policyPath(policy.Name), nil, policy, nil); err != nil {
			return err
		}
		s.Linef("Applied policy %q", policy.Name)
		if policy.JobACL != nil {
			s.Linef("It is attached to %s", describeAttachment(policy.JobACL))
		}
		return nil
	})
}

func describeAttachment(to *structs.JobACL) string {
	switch {
	case to == nil:
		return ""
	case to.JobID == "":
		return fmt.Sprintf("every job in namespace %q", to.Namespace)
	}
	return fmt.Sprintf("%s in namespace %q", strings.TrimRight(to.JobID+" "+to.Group+" "+to.Task, " "), to.Namespace)
}

func newPolicyListCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "list", Short: "List the policies", Example: "berth acl policy list", Args: cli.Takes(0, 0)}
	cli.AddPageFlags(cmd)
	cli.AddFormatFlags(cmd)
	return cli.Connected(cmd, func(s *cli.Session, _ []string) error {
		return cli.ShowList(s, "acl/policies", url.Values{}, "No policies found", func(policies []api.ACLPolicyStub) {
			t := cli.Table{{"Name", "Description", "Attached To"}}
			for _, policy := range policies {
				t.Add(policy.Name, policy.Description, describeAttachment(policy.JobACL))
			}
			s.Table(t)
		})
	})
}

func newPolicyInfoCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:     "info NAME",
		Short:   "Show a policy with its rules",
		Example: "berth acl policy info developers",
		Args:    cli.Takes(1, 1),
	}
	cli.AddFormatFlags(cmd)
	return cli.Connected(cmd, func(s *cli.Session, args []string) error {
		policy, err := cli.Fetch[api.ACLPolicy](s, policyPath(args[0]), nil)
		if err != nil {
			return err
		}
		if s.WantsData() {
			return s.PrintData(policy)
		}
		s.Fields(cli.Table{{"Name", policy.Name}, {"Description", policy.Description}, {"Attached To", describeAttachment(policy.JobACL)}})
		s.Heading("Rules")
		for line := range strings.Lines(strings.ReplaceAll(policy.Rules, "\t", "  ")) {
			s.Linef("%s", strings.TrimRight(line, "\r\n"))
		}
		return nil
	})
}

func newPolicyDeleteCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:     "delete NAME",
		Short:   "Delete a policy",
		Example: "berth acl policy delete developers",
		Args:    cli.Takes(1, 1),
	}
	return cli.Connected(cmd, func(s *cli.Session, args []string) error {
		if err := s.Client.Delete(s.Ctx, policyPath(args[0]), nil, nil); err != nil {
			return err
		}
		s.Linef("Deleted policy %q", args[0])
		return nil
	})
}
