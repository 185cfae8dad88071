package node

import (
	"errors"
	"fmt"
	"net/url"
	"strings"

	"github.com/spf13/cobra"

	"github.com/berth-scheduler/berth/command/internal/cli"
	"github.com/berth-scheduler/berth/internal/api"
	"github.com/berth-scheduler/berth/internal/api/client"
)

func newNodeMetaCommand() *cobra.Command {
	return cli.NewGroup("meta", "Read and change a running node's meta", newNodeMetaApplyCommand(), newNodeMetaReadCommand())
}

func addNodeIDFlag(cmd *cobra.Command) {
	cmd.Flags().String("node-id", "", "The `node`, by ID, prefix or name, instead of the agent's own")
}

// metaNode returns the ID of the node that -node-id names, or "" for the agent's own.
func metaNode(s *cli.Session) (string, error) {
	if s.Flag("node-id") == "" {
		return "", nil
	}
	node, err := s.FindNode([]string{s.Flag("node-id")})
	if err != nil {
		return "", err
	}
	return node.ID, nil
}

// explainNoOwnNode puts the API's advice in the command line's terms.
func explainNoOwnNode(err error) error {
	if refused, ok := errors.AsType[*client.StatusError](err); ok && refused.Message == api.NoOwnNode {
		return errors.New("this agent is not a client: name a node with -node-id")
	}
	return err
}

func newNodeMetaApplyCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "apply [KEY=VALUE...]",
		Short: "Set or unset keys of a node's meta",
		Long:  "Set or unset keys of a node's meta. The node keeps the change across restarts,\nand it outranks the agent's configuration.",
		Example: `berth node meta apply rack=r7
			berth node meta apply -node-id 6ac7577a -unset rack,row`,
		Args: cli.Takes(0, -1),
	}
	addNodeIDFlag(cmd)
	unset := cmd.Flags().StringSlice("unset", nil, "Remove these `keys`, separated by commas")
	return cli.Connected(cmd, func(s *cli.Session, args []string) (err error) {
		var change api.NodeMetaRequest
		change.Meta, err = metaChanges(args, *unset)
		if err != nil {
			return cli.UsageError(cmd, "%s", err)
		}
		change.NodeID, err = metaNode(s)
		if err != nil {
			return err
		}
		if err := s.Client.Put(s.Ctx, "client/metadata", nil, change, nil); err != nil {
			return explainNoOwnNode(err)
		}
		s.Linef("Applied %s", cli.Count(len(change.Meta), "change"))
		return nil
	})
}

func metaChanges(pairs, unset []string) (map[string]*string, error) {
	changes := map[string]*string{}
	for _, pair := range pairs {
		key, value, ok := strings.Cut(pair, "=")
		if !ok || key == "" {
			return nil, fmt.Errorf("%q is not KEY=VALUE", pair)
		}
		changes[key] = &value
	}
	for _, key := range unset {
		key = strings.TrimSpace(key)
		if changes[key] != nil {
			return nil, fmt.Errorf("key %q is both set and unset", key)
		}
		changes[key] = nil
	}
	if len(changes) == 0 {
		return nil, errors.New("give KEY=VALUE, or -unset KEY")
	}
	return changes, nil
}

func newNodeMetaReadCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:     "read",
		Short:   "Show a node's meta and where it comes from",
		Example: "berth node meta read -node-id 6ac7577a",
		Args:    cli.Takes(0, 0),
	}
	addNodeIDFlag(cmd)
	cli.AddFormatFlags(cmd)
	return cli.Connected(cmd, func(s *cli.Session, _ []string) error {
		id, err := metaNode(s)
		if err != nil {
			return err
		}
		meta, err := cli.Fetch[api.NodeMeta](s, "client/metadata", url.Values{"node_id": {id}})
		if err != nil {
			return explainNoOwnNode(err)
		}
		if s.WantsData() {
			return s.PrintData(meta)
		}
		if t := metaTable(meta); len(t) > 1 {
			s.Table(t)
		} else {
			s.Linef("The node has no meta")
		}
		return nil
	})
}

func metaTable(meta api.NodeMeta) cli.Table {
	t := cli.Table{{"Key", "Value", "Source"}}
	for _, key := range cli.SortedKeys(meta.Meta) {
		source := "static"
		if meta.Dynamic[key] != nil {
			source = "dynamic"
		}
		t.Add(key, meta.Meta[key], source)
	}
	for _, key := range cli.SortedKeys(meta.Dynamic) {
		if meta.Dynamic[key] == nil {
			t.Add(key, "<unset>", "dynamic")
		}
	}
	return t
}
