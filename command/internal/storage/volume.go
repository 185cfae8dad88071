// Package storage has the commands for volumes and storage plugins.
package storage

import (
	"cmp"
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/berth-scheduler/berth/command/internal/cli"
	"github.com/berth-scheduler/berth/internal/api"
	"github.com/berth-scheduler/berth/internal/spec/objectfile"
)

const volumeFileHelp = `The file is Nomad's, in HCL or JSON (- is stdin), and may also list zones:

  id           = "database"
  type         = "csi"
  plugin_id    = "ebs"
  %s
  zones        = ["us-east-1a"]   # optional

  capability {
    access_mode     = "single-node-writer"
    attachment_mode = "file-system"
  }`

func VolumeCommand() *cobra.Command {
	return cli.NewGroup("volume", "Register, create and inspect CSI volumes",
		newVolumePutCommand("register", "Register a volume that exists, or change a registered one", `external_id  = "vol-0a1b2c3d"`, ""),
		newVolumePutCommand("create", "Have a plugin create a volume, and register it", `capacity_min = "10GiB"`, "/create"),
		newVolumeStatusCommand(), newVolumeDetachCommand(), newVolumeDeregisterCommand(), newVolumeDeleteCommand())
}

func newVolumePutCommand(verb, short, typicalLine, route string) *cobra.Command {
	cmd := &cobra.Command{
		Use:               verb + " FILE",
		Short:             short,
		Long:              short + ".\n" + fmt.Sprintf(volumeFileHelp, typicalLine),
		Example:           "berth volume " + verb + " database.hcl",
		Args:              cli.Takes(1, 1),
		ValidArgsFunction: cli.CompletesFiles,
	}
	return cli.Connected(cmd, func(s *cli.Session, args []string) error {
		name, text, err := cli.ReadInput(cmd, args[0])
		if err != nil {
			return err
		}
		spec, err := objectfile.Volume.Parse(name, text)
		if err != nil {
			return err
		}
		var answer api.Volumes
		if err := s.Client.Put(s.Ctx, api.VolumePath(spec.ID)+route, nil,
			api.Volumes{Volumes: []*api.Volume{{VolumeSpec: *spec}}}, &answer); err != nil {
			return err
		}
		for _, volume := range answer.Volumes {
			s.Linef("Volume %q is registered as %s of plugin %q, in %s", volume.ID, volume.ExternalID, volume.PluginID,
				cmp.Or(strings.Join(volume.Zones, ", "), "any zone"))
		}
		return nil
	})
}

// findVolume returns the volume with an ID or a prefix, and moves the session to its namespace.
func findVolume(s *cli.Session, prefix string) (*api.Volume, error) {
	matches, err := cli.Fetch[[]*api.Volume](s, "volumes", url.Values{"type": {"csi"}, "prefix": {prefix}})
	if err != nil {
		return nil, err
	}
	matches = cli.PreferExact(matches, func(v *api.Volume) bool { return v.ID == prefix })
	volume, err := cli.Only(matches, "volume", prefix, s.Hint("volume status", ""),
		func(v *api.Volume) string { return v.ID + "  in -namespace " + v.Namespace })
	if err == nil {
		s.Client.Namespace = volume.Namespace
	}
	return volume, err
}

func newVolumeDetachCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "detach VOLUME NODE",
		Short: "Detach a volume from a node, and free its claims there",
		Long: `Detach a volume from a node, and free its claims there.

For a node that is down this is your word that the machine writes no more:
switch it off first. A volume that a living node has mounted is not detached.`,
		Example:           "berth volume detach database 5e3a81c2",
		Args:              cli.Takes(2, 2),
		ValidArgsFunction: cli.Completes(api.SearchVolumes),
	}
	return cli.Connected(cmd, func(s *cli.Session, args []string) error {
		volume, err := findVolume(s, args[0])
		if err != nil {
			return err
		}
		nodeID, err := holdingNode(s, volume.ID, args[1])
		if err != nil {
			return err
		}
		if err := s.Client.Delete(s.Ctx, api.VolumePath(volume.ID)+"/detach", url.Values{"node": {nodeID}}, nil); err != nil {
			return err
		}
		s.Linef("Detached volume %q from node %s", volume.ID, cli.ShortID(nodeID))
		return nil
	})
}

// holdingNode looks among a volume's claims first, which may be on a node that has been purged.
func holdingNode(s *cli.Session, volumeID, name string) (string, error) {
	volume, err := cli.Fetch[api.Volume](s, api.VolumePath(volumeID), nil)
	if err != nil {
		return "", err
	}
	for _, claim := range volume.Claims {
		if name == claim.NodeID || name == cli.ShortID(claim.NodeID) {
			return claim.NodeID, nil
		}
	}
	node, err := s.FindNode([]string{name})
	if err != nil {
		return "", err
	}
	return node.ID, nil
}

func newVolumeDeregisterCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:               "deregister VOLUME",
		Short:             "Forget a volume, and leave its data alone",
		Example:           "berth volume deregister database",
		Args:              cli.Takes(1, 1),
		ValidArgsFunction: cli.Completes(api.SearchVolumes),
	}
	cmd.Flags().Bool("force", false, "Drop the claims of allocations that have ended or are on lost nodes, without detaching")
	return cli.Connected(cmd, func(s *cli.Session, args []string) error {
		if err := s.Client.Delete(s.Ctx, api.VolumePath(args[0]), url.Values{"force": cli.FlagValue(s.Is("force"))}, nil); err != nil {
			return err
		}
		s.Linef("Deregistered volume %q", args[0])
		return nil
	})
}

func newVolumeDeleteCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:               "delete VOLUME",
		Short:             "Have a volume's plugin destroy it with its data. This takes the whole ID",
		Example:           "berth volume delete database",
		Args:              cli.Takes(1, 1),
		ValidArgsFunction: cli.Completes(api.SearchVolumes),
	}
	cmd.Flags().Bool("force", false, "First detach it from nodes that are down")
	secrets := cmd.Flags().StringArray("secret", nil, "Give the plugin a secret as `KEY=VALUE`; repeatable")
	addCSITypeFlag(cmd)
	return cli.Connected(cmd, func(s *cli.Session, args []string) error {
		if err := checkCSIType(s); err != nil {
			return err
		}
		if slices.ContainsFunc(*secrets, func(pair string) bool { return !strings.Contains(pair, "=") || strings.Contains(pair, ",") }) {
			return cli.UsageError(cmd, "-secret takes KEY=VALUE, without commas")
		}
		client := *cmp.Or(s.Client.HTTP, http.DefaultClient)
		client.Transport = withSecrets{cmp.Or(client.Transport, http.DefaultTransport), strings.Join(*secrets, ",")}
		s.Client.HTTP = &client
		if err := s.Client.Delete(s.Ctx, api.VolumePath(args[0])+"/delete",
			url.Values{"force": cli.FlagValue(s.Is("force"))}, nil); err != nil {
			return err
		}
		s.Linef("Deleted volume %q", args[0])
		return nil
	})
}

type withSecrets struct {
	next    http.RoundTripper
	secrets string
}

func (w withSecrets) RoundTrip(request *http.Request) (*http.Response, error) {
	request = request.Clone(request.Context())
	request.Header.Set(api.HeaderCSISecrets, w.secrets)
	return w.next.RoundTrip(request)
}

func addCSITypeFlag(cmd *cobra.Command) {
	cmd.Flags().String("type", "csi", "The `type`, which is always csi")
}

func checkCSIType(s *cli.Session) error {
	if kind := s.Flag("type"); kind != "csi" {
		return cli.UsageError(s.Cmd,
			`-type is %q, but only "csi" is registered: "berth node status NODE" shows a node's host volumes`, kind)
	}
	return nil
}
