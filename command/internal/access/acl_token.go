package access

import (
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/berth-scheduler/berth/command/internal/cli"
	"github.com/berth-scheduler/berth/internal/api"
	apiclient "github.com/berth-scheduler/berth/internal/api/client"
	structs "github.com/berth-scheduler/berth/nomad-structs"
)

func tokenPath(accessorID string) string { return "acl/token/" + url.PathEscape(accessorID) }

func newACLTokenCommand() *cobra.Command {
	return cli.NewGroup("token", "Manage tokens, with which callers prove who they are",
		newTokenCreateCommand(), newTokenUpdateCommand(), newTokenSelfCommand(),
		newTokenInfoCommand(), newTokenListCommand(), newTokenDeleteCommand())
}

func addTokenFlags(cmd *cobra.Command, defaultType string) {
	cmd.Flags().String("name", "", "A `name` for people to know it by")
	cmd.Flags().String("type", defaultType, "The `type`: client, which has policies, or management, which may do everything")
	cmd.Flags().StringArray("policy", nil, "The `name` of a policy; may be repeated")
	addAbsentFlags(cmd, "Berth has no ACL roles; use -policy", "role-id", "role-name")
	cli.AddFormatFlags(cmd)
}

func newTokenCreateCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use: "create", Short: "Make a token, and show its secret this once", Args: cli.Takes(0, 0),
		Example: "berth acl token create -name deploy -policy developers -ttl 8h",
	}
	addTokenFlags(cmd, structs.ACLClientToken)
	ttl := cmd.Flags().Duration("ttl", 0, "Let it expire after this `time`, such as 8h")
	global := cmd.Flags().Bool("global", false, "Mark it as global, which means nothing within one region")
	return cli.Connected(cmd, func(s *cli.Session, _ []string) error {
		token := api.ACLToken{
			Name:          s.Flag("name"),
			Type:          s.Flag("type"),
			Policies:      s.ListFlag("policy"),
			Global:        *global,
			ExpirationTTL: api.TTL(*ttl),
		}
		warnOfMissingPolicies(s, token.Policies)
		return issueToken(s, "acl/token", token)
	})
}

// warnOfMissingPolicies catches a slip that would leave a token without rights.
func warnOfMissingPolicies(s *cli.Session, names []string) {
	for _, name := range names {
		if _, err := s.Client.Get(s.Ctx, policyPath(name), nil, nil); apiclient.HasStatus(err, http.StatusNotFound) {
			s.Warn(fmt.Sprintf("there is no policy %q: it grants nothing until it is applied", name))
		}
	}
}

// issueToken tries the format first, because a secret that is not printed is lost.
func issueToken(s *cli.Session, path string, request any) error {
	if s.WantsData() {
		trial := &cli.Session{Cmd: s.Cmd, Printer: &cli.Printer{Out: io.Discard}}
		if err := trial.PrintData(api.ACLToken{Policies: s.ListFlag("policy"), ExpirationTime: new(time.Time)}); err != nil {
			return err
		}
	}
	var token api.ACLToken
	if err := s.Client.Put(s.Ctx, path, nil, request, &token); err != nil {
		return err
	}
	return showToken(s, token)
}

func newTokenUpdateCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use: "update ACCESSOR", Short: "Change a token's name, type or policies", Args: cli.Takes(1, 1),
		Example: "berth acl token update -policy developers -policy nodes 5741251d-c72c-e89d-1109-a27b037f0008",
	}
	addTokenFlags(cmd, "")
	return cli.Connected(cmd, func(s *cli.Session, args []string) error {
		changed := cmd.Flags().Changed
		if !changed("name") && !changed("type") && !changed("policy") {
			return cli.UsageError(cmd, "say what to change with -name, -type or -policy")
		}
		token, err := cli.Fetch[api.ACLToken](s, tokenPath(args[0]), nil)
		if err != nil {
			return err
		}
		if changed("name") {
			token.Name = s.Flag("name")
		}
		if changed("type") {
			token.Type = s.Flag("type")
		}
		if changed("policy") || token.Type == structs.ACLManagementToken {
			token.Policies = s.ListFlag("policy")
			warnOfMissingPolicies(s, token.Policies)
		}
		if err := s.Client.Put(s.Ctx, tokenPath(token.AccessorID), nil, token, &token); err != nil {
			return err
		}
		return showToken(s, token)
	})
}

func newTokenSelfCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "self", Short: "Show the token in use", Example: "berth acl token self", Args: cli.Takes(0, 0)}
	cli.AddFormatFlags(cmd)
	return cli.Connected(cmd, func(s *cli.Session, _ []string) error {
		if s.Client.Token == "" {
			return errors.New("no token is in use: give one with -token or BERTH_TOKEN")
		}
		err := fetchToken(s, "self")
		if apiclient.HasStatus(err, http.StatusNotFound) {
			return errors.New("what is in use is a task's workload identity, not an ACL token")
		}
		return err
	})
}

func newTokenInfoCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use: "info ACCESSOR", Short: "Show a token, without its secret", Args: cli.Takes(1, 1),
		Example: "berth acl token info 5741251d-c72c-e89d-1109-a27b037f0008",
	}
	cli.AddFormatFlags(cmd)
	return cli.Connected(cmd, func(s *cli.Session, args []string) error { return fetchToken(s, args[0]) })
}

func fetchToken(s *cli.Session, accessorID string) error {
	token, err := cli.Fetch[api.ACLToken](s, tokenPath(accessorID), nil)
	if err != nil {
		return err
	}
	return showToken(s, token)
}

func showToken(s *cli.Session, token api.ACLToken) error {
	if s.WantsData() {
		return s.PrintData(token)
	}
	t := cli.Table{{"Accessor ID", token.AccessorID}}
	if token.SecretID != "" {
		t.Add("Secret ID", token.SecretID)
	}
	t.Add("Name", token.Name)
	t.Add("Type", token.Type)
	t.Add("Global", token.Global)
	t.Add("Create Time", cli.Timestamp(token.CreateTime))
	t.Add("Expiry Time", expiryOf(token))
	t.Add("Policies", strings.Join(token.Policies, ", "))
	s.Fields(t)
	return nil
}

func expiryOf(token api.ACLToken) string {
	switch {
	case token.ExpirationTime == nil:
		return ""
	case token.ExpirationTime.Before(time.Now()):
		return cli.Timestamp(*token.ExpirationTime) + " (expired)"
	}
	return cli.Timestamp(*token.ExpirationTime)
}

func newTokenListCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "list", Short: "List the tokens", Example: "berth acl token list", Args: cli.Takes(0, 0)}
	cli.AddPageFlags(cmd)
	cli.AddFormatFlags(cmd)
	return cli.Connected(cmd, func(s *cli.Session, _ []string) error {
		return cli.ShowList(s, "acl/tokens", url.Values{}, "No tokens found", func(tokens []api.ACLToken) {
			t := cli.Table{{"Name", "Type", "Accessor ID", "Policies", "Expiry Time"}}
			for _, token := range tokens {
				t.Add(token.Name, token.Type, token.AccessorID, strings.Join(token.Policies, ","), expiryOf(token))
			}
			s.Table(t)
		})
	})
}

func newTokenDeleteCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use: "delete ACCESSOR", Short: "Revoke a token", Args: cli.Takes(1, 1),
		Example: "berth acl token delete 5741251d-c72c-e89d-1109-a27b037f0008",
	}
	return cli.Connected(cmd, func(s *cli.Session, args []string) error {
		if err := s.Client.Delete(s.Ctx, tokenPath(args[0]), nil, nil); err != nil {
			return err
		}
		s.Linef("Deleted token %s", args[0])
		return nil
	})
}
