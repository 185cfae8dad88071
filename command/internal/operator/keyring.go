package operator

import (
	"net/url"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/berth-scheduler/berth/command/internal/cli"
	"github.com/berth-scheduler/berth/internal/api"
)

func newRootKeysCommand() *cobra.Command {
	return cli.NewGroup("root", "Look after the cluster's own keys",
		cli.NewGroup("keyring", "Look after the keys that sign workload identities and encrypt variables",
			newKeyringListCommand(), newKeyringRotateCommand(), newKeyringRemoveCommand()))
}

func newKeyringListCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "list", Short: "List the published keys", Example: "berth operator root keyring list", Args: cli.Takes(0, 0)}
	cli.AddVerboseFlag(cmd)
	cli.AddFormatFlags(cmd)
	return cli.Connected(cmd, func(s *cli.Session, _ []string) error {
		keys, err := cli.Fetch[[]api.RootKey](s, "operator/keyring/keys", nil)
		if err != nil {
			return err
		}
		if s.WantsData() {
			return s.PrintData(keys)
		}
		showRootKeys(s, keys...)
		return nil
	})
}

func showRootKeys(s *cli.Session, keys ...api.RootKey) {
	t := cli.Table{{"Key", "State", "Wrapped", "Variables", "Create Time", "Publish Time"}}
	for _, key := range keys {
		t.Add(s.ID(key.KeyID), key.State, key.Wrapped, key.Variables, cli.Timestamp(time.Unix(0, key.CreateTime)),
			cli.Timestamp(time.Unix(0, key.PublishTime)))
	}
	s.Table(t)
}

func newKeyringRotateCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "rotate",
		Short: "Make a new key",
		Long:  "Make a new key.\nThe old one stays, so its tokens stay valid and its variables readable.",
		Example: `berth operator root keyring rotate -prepublish 1h
			berth operator root keyring rotate -now`,
		Args: cli.Takes(0, 0),
	}
	cli.AddVerboseFlag(cmd)
	now := cmd.Flags().Bool("now", false, "Sign with the new key at once, as after a leak")
	ahead := cmd.Flags().Duration("prepublish", 0, "Publish the key for this `duration` before it signs, so that verifiers have it")
	full := cmd.Flags().Bool("full", false, "With -now, encrypt every variable again, in the background")
	force := cmd.Flags().Bool("force", false, "With -now, replace a key whose keyring_key_file is lost")
	return cli.Connected(cmd, func(s *cli.Session, _ []string) error {
		if *ahead < 0 || *now == (*ahead > 0) {
			return cli.UsageError(cmd, "use either -now, or -prepublish with a duration such as 1h")
		}
		query := url.Values{"force": cli.FlagValue(*force), "full": cli.FlagValue(*full)}
		if !*now {
			query.Set("publish_time", strconv.FormatInt(time.Now().Add(*ahead).UnixNano(), 10))
		}
		var rotated api.RotateKeyResponse
		if err := s.Client.Put(s.Ctx, "operator/keyring/rotate", query, nil, &rotated); err != nil {
			return err
		}
		showRootKeys(s, rotated.Key)
		return nil
	})
}

func newKeyringRemoveCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:     "remove KEY",
		Short:   "Remove a key that is not active, and so revoke its tokens",
		Example: "berth operator root keyring remove 9c99dac6",
		Args:    cli.Takes(1, 1),
	}
	force := cmd.Flags().Bool("force", false, "Remove the key even if a task may still use one of its tokens")
	return cli.Connected(cmd, func(s *cli.Session, args []string) error {
		keys, err := cli.Fetch[[]api.RootKey](s, "operator/keyring/keys", nil)
		if err != nil {
			return err
		}
		keys = slices.DeleteFunc(keys, func(key api.RootKey) bool { return !strings.HasPrefix(key.KeyID, args[0]) })
		key, err := cli.Only(keys, "key", args[0], "berth operator root keyring list", func(key api.RootKey) string { return key.KeyID })
		if err != nil {
			return err
		}
		if err := s.Client.Delete(s.Ctx, "operator/keyring/key/"+key.KeyID, url.Values{"force": cli.FlagValue(*force)}, nil); err != nil {
			return err
		}
		s.Linef("Removed key %s", key.KeyID)
		return nil
	})
}
