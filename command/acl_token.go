package command

import (
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/berth-scheduler/berth/internal/api"
	apiclient "github.com/berth-scheduler/berth/internal/api/client"
	structs "github.com/berth-scheduler/berth/nomad-structs"
)

func tokenPath(accessorID string) string { return "acl/token/" + url.PathEscape(accessorID) }

func newACLTokenCommand() *cobra.Command {
	return newGroup("token", "Manage tokens, with which callers prove who they are",
		newTokenCreateCommand(), newTokenUpdateCommand(), newTokenSelfCommand(),
		newTokenInfoCommand(), newTokenListCommand(), newTokenDeleteCommand())
}

func addTokenFlags(cmd *cobra.Command, defaultType string) {
	cmd.Flags().String("name", "", "A `name` for people to know it by")
	cmd.Flags().String("type", defaultType, "The `type`: client, which has policies, or management, which may do everything")
	cmd.Flags().StringArray("policy", nil, "The `name` of a policy; may be repeated")
	addAbsentFlags(cmd, "Berth has no ACL roles; use -policy", "role-id", "role-name")
	addFormatFlags(cmd)
}

func newTokenCreateCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use: "create", Short: "Make a token, and show its secret this once", Args: takes(0, 0),
		Example: "berth acl token create -name deploy -policy developers -ttl 8h",
	}
	addTokenFlags(cmd, structs.ACLClientToken)
	ttl := cmd.Flags().Duration("ttl", 0, "Let it expire after this `time`, such as 8h")
	global := cmd.Flags().Bool("global", false, "Mark it as global, which means nothing within one region")
	return connected(cmd, func(s *session, _ []string) error {
		token := api.ACLToken{Name: s.flag("name"), Type: s.flag("type"), Policies: s.listFlag("policy"), Global: *global, ExpirationTTL: api.TTL(*ttl)}
		s.warnOfMissingPolicies(token.Policies)
		return s.issueToken("acl/token", token)
	})
}

// warnOfMissingPolicies catches a slip that would leave a token without rights.
func (s *session) warnOfMissingPolicies(names []string) {
	for _, name := range names {
		if _, err := s.client.Get(s.ctx, policyPath(name), nil, nil); apiclient.HasStatus(err, http.StatusNotFound) {
			s.warn(fmt.Sprintf("there is no policy %q: it grants nothing until it is applied", name))
		}
	}
}

// issueToken tries the format first, because a secret that is not printed is lost.
func (s *session) issueToken(path string, request any) error {
	if s.wantsData() {
		trial := &session{cmd: s.cmd, printer: &printer{w: io.Discard}}
		if err := trial.printData(api.ACLToken{Policies: s.listFlag("policy"), ExpirationTime: new(time.Time)}); err != nil {
			return err
		}
	}
	var token api.ACLToken
	if err := s.client.Put(s.ctx, path, nil, request, &token); err != nil {
		return err
	}
	return s.showToken(token)
}

func newTokenUpdateCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use: "update ACCESSOR", Short: "Change a token's name, type or policies", Args: takes(1, 1),
		Example: "berth acl token update -policy developers -policy nodes 5741251d-c72c-e89d-1109-a27b037f0008",
	}
	addTokenFlags(cmd, "")
	return connected(cmd, func(s *session, args []string) error {
		changed := cmd.Flags().Changed
		if !changed("name") && !changed("type") && !changed("policy") {
			return usageError(cmd, "say what to change with -name, -type or -policy")
		}
		token, err := fetch[api.ACLToken](s, tokenPath(args[0]), nil)
		if err != nil {
			return err
		}
		if changed("name") {
			token.Name = s.flag("name")
		}
		if changed("type") {
			token.Type = s.flag("type")
		}
		if changed("policy") || token.Type == structs.ACLManagementToken {
			token.Policies = s.listFlag("policy")
			s.warnOfMissingPolicies(token.Policies)
		}
		if err := s.client.Put(s.ctx, tokenPath(token.AccessorID), nil, token, &token); err != nil {
			return err
		}
		return s.showToken(token)
	})
}

func newTokenSelfCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "self", Short: "Show the token in use", Example: "berth acl token self", Args: takes(0, 0)}
	addFormatFlags(cmd)
	return connected(cmd, func(s *session, _ []string) error {
		if s.client.Token == "" {
			return errors.New("no token is in use: give one with -token or BERTH_TOKEN")
		}
		err := s.fetchToken("self")
		if apiclient.HasStatus(err, http.StatusNotFound) {
			return errors.New("what is in use is a task's workload identity, not an ACL token")
		}
		return err
	})
}

func newTokenInfoCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use: "info ACCESSOR", Short: "Show a token, without its secret", Args: takes(1, 1),
		Example: "berth acl token info 5741251d-c72c-e89d-1109-a27b037f0008",
	}
	addFormatFlags(cmd)
	return connected(cmd, func(s *session, args []string) error { return s.fetchToken(args[0]) })
}

func (s *session) fetchToken(accessorID string) error {
	token, err := fetch[api.ACLToken](s, tokenPath(accessorID), nil)
	if err != nil {
		return err
	}
	return s.showToken(token)
}

func (s *session) showToken(token api.ACLToken) error {
	if s.wantsData() {
		return s.printData(token)
	}
	t := table{{"Accessor ID", token.AccessorID}}
	if token.SecretID != "" {
		t.add("Secret ID", token.SecretID)
	}
	t.add("Name", token.Name)
	t.add("Type", token.Type)
	t.add("Global", token.Global)
	t.add("Create Time", timestamp(token.CreateTime))
	t.add("Expiry Time", expiryOf(token))
	t.add("Policies", strings.Join(token.Policies, ", "))
	s.fields(t)
	return nil
}

func expiryOf(token api.ACLToken) string {
	switch {
	case token.ExpirationTime == nil:
		return ""
	case token.ExpirationTime.Before(time.Now()):
		return timestamp(*token.ExpirationTime) + " (expired)"
	}
	return timestamp(*token.ExpirationTime)
}

func newTokenListCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "list", Short: "List the tokens", Example: "berth acl token list", Args: takes(0, 0)}
	addPageFlags(cmd)
	addFormatFlags(cmd)
	return connected(cmd, func(s *session, _ []string) error {
		return showList(s, "acl/tokens", url.Values{}, "No tokens found", func(tokens []api.ACLToken) {
			t := table{{"Name", "Type", "Accessor ID", "Policies", "Expiry Time"}}
			for _, token := range tokens {
				t.add(token.Name, token.Type, token.AccessorID, strings.Join(token.Policies, ","), expiryOf(token))
			}
			s.table(t)
		})
	})
}

func newTokenDeleteCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use: "delete ACCESSOR", Short: "Revoke a token", Args: takes(1, 1),
		Example: "berth acl token delete 5741251d-c72c-e89d-1109-a27b037f0008",
	}
	return connected(cmd, func(s *session, args []string) error {
		if err := s.client.Delete(s.ctx, tokenPath(args[0]), nil, nil); err != nil {
			return err
		}
		s.linef("Deleted token %s", args[0])
		return nil
	})
}
