// Package access has the commands for ACLs, certificates, namespaces, node pools and variables.
package access

import (
	"errors"
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"github.com/berth-scheduler/berth/command/internal/cli"
	"github.com/berth-scheduler/berth/internal/api"
)

// absentACLCommands are Nomad's, and are refused by name.
var absentACLCommands = map[string]string{
	"role":         "Berth has no ACL roles: give each token its policies with -policy",
	"auth-method":  `Berth has no ACL auth methods: make tokens with "berth acl token create"`,
	"binding-rule": `Berth has no ACL binding rules: make tokens with "berth acl token create"`,
}

func ACLCommand() *cobra.Command {
	group := cli.NewGroup("acl", "Manage the tokens and policies that say who may do what",
		newACLBootstrapCommand(), newACLPolicyCommand(), newACLTokenCommand())
	group.Args = func(cmd *cobra.Command, args []string) error {
		if len(args) > 0 && absentACLCommands[args[0]] != "" {
			return errors.New(absentACLCommands[args[0]])
		}
		return cli.RefuseUnknownCommand(cmd, args)
	}
	return group
}

// addAbsentFlags refuses some of Nomad's flags by name.
func addAbsentFlags(cmd *cobra.Command, reason string, names ...string) {
	for _, name := range names {
		if cmd.Flags().Lookup(name) == nil {
			cmd.Flags().String(name, "", "")
			cmd.Flags().Lookup(name).Hidden = true
		}
	}
	cmd.PreRunE = func(cmd *cobra.Command, _ []string) error {
		for _, name := range names {
			if cmd.Flags().Changed(name) {
				return fmt.Errorf("-%s is not supported: %s", name, reason)
			}
		}
		return nil
	}
}

func newACLBootstrapCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "bootstrap [FILE]",
		Short: "Make the cluster's first management token",
		Long: "Make the cluster's first management token. This works once.\n" +
			"FILE (- is stdin) holds a UUID to use as its secret.",
		Example:           "berth acl bootstrap\nberth acl bootstrap root.token",
		Args:              cli.Takes(0, 1),
		ValidArgsFunction: cli.CompletesFiles,
	}
	cli.AddFormatFlags(cmd)
	return cli.Connected(cmd, func(s *cli.Session, args []string) error {
		var request api.ACLBootstrapRequest
		if len(args) == 1 {
			name, text, err := cli.ReadInput(cmd, args[0])
			if err != nil {
				return err
			}
			request.BootstrapSecret = strings.TrimSpace(string(text))
			if request.BootstrapSecret == "" {
				return fmt.Errorf("%s is empty: write a UUID there, or leave it out to get a new secret", name)
			}
		}
		return issueToken(s, "acl/bootstrap", request)
	})
}
