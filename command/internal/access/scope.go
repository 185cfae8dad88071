package access

import (
	"fmt"
	"net/http"
	"net/url"
	"strings"

	"github.com/spf13/cobra"

	"github.com/berth-scheduler/berth/command/internal/cli"
	"github.com/berth-scheduler/berth/internal/api"
	apiclient "github.com/berth-scheduler/berth/internal/api/client"
	"github.com/berth-scheduler/berth/internal/spec/document"
	"github.com/berth-scheduler/berth/internal/spec/objectfile"
	structs "github.com/berth-scheduler/berth/nomad-structs"
)

// scopeKind is namespaces or node pools, which have the same commands.
type scopeKind struct {
	noun       string // also the command
	listPath   string
	itemPath   string
	searchKind string
	deleteHelp string
	fileHelp   string
	file       objectfile.Kind[scope]
}

// scope has the fields of either kind: a node pool has no rules.
type scope = structs.Namespace

func NamespaceCommand() *cobra.Command {
	return scopeKind{
		noun: "namespace", listPath: "namespaces", itemPath: "namespace/", searchKind: api.SearchNamespaces,
		deleteHelp: "Delete a namespace whose jobs are all dead",
		fileHelp: "  name        = \"prod\"\n  description = \"Production\"\n  meta { owner = \"ops\" }\n" +
			"  capabilities { disabled_network_modes = [\"host\"] }\n  node_pool_config { default = \"prod\" }",
		file: objectfile.Namespace,
	}.group("namespace", "Manage namespaces, which keep sets of jobs apart")
}

func NodePoolCommand() *cobra.Command {
	return scopeKind{
		noun: "node pool", listPath: "node/pools", itemPath: "node/pool/", searchKind: api.SearchNodePools,
		deleteHelp: "Delete a node pool that has no nodes and no live jobs",
		fileHelp:   "  node_pool \"prod\" {\n    description = \"Production\"\n    meta { owner = \"ops\" }\n  }",
		file:       objectfile.NodePool,
	}.group("pool", "Manage node pools, the sets of nodes that jobs choose from")
}

func (k scopeKind) group(name, short string) *cobra.Command {
	return cli.NewGroup(name, short, k.newApplyCommand(), k.newListCommand(), k.newStatusCommand(), k.newDeleteCommand())
}

func (k scopeKind) newListCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "list", Short: "List the " + k.noun + "s", Example: "berth " + k.noun + " list", Args: cli.Takes(0, 0)}
	cli.AddPageFlags(cmd)
	cli.AddFormatFlags(cmd)
	return cli.Connected(cmd, func(s *cli.Session, _ []string) error {
		return cli.ShowList(s, k.listPath, url.Values{}, "No "+k.noun+"s found", func(scopes []scope) {
			t := cli.Table{{"Name", "Description"}}
			for _, scope := range scopes {
				t.Add(scope.Name, scope.Description)
			}
			s.Table(t)
		})
	})
}

func (k scopeKind) newDeleteCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use: "delete NAME", Short: k.deleteHelp, Example: "berth " + k.noun + " delete prod",
		Args: cli.Takes(1, 1), ValidArgsFunction: cli.Completes(k.searchKind),
	}
	return cli.Connected(cmd, func(s *cli.Session, args []string) error {
		if err := s.Client.Delete(s.Ctx, k.itemPath+url.PathEscape(args[0]), nil, nil); err != nil {
			return err
		}
		s.Linef("Deleted %s %q", k.noun, args[0])
		return nil
	})
}

func (k scopeKind) newApplyCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:               "apply NAME|FILE",
		Short:             "Create or change a " + k.noun,
		Long:              "Create or change a " + k.noun + ", by name or from a file (- is stdin) such as:\n\n" + k.fileHelp,
		Example:           fmt.Sprintf("berth %[1]s apply -description Production prod\nberth %[1]s apply prod.hcl", k.noun),
		Args:              cli.Takes(1, 1),
		ValidArgsFunction: cli.CompletesFiles,
	}
	description := cmd.Flags().String("description", "", "The `text` that describes it")
	cmd.Flags().Bool("json", false, "Read the file as JSON")
	return cli.Connected(cmd, func(s *cli.Session, args []string) error {
		wanted, err := k.load(s, args[0])
		if err != nil {
			return err
		}
		if wanted.Name == "" {
			return fmt.Errorf("the %s has no name", k.noun)
		}
		if cmd.Flags().Changed("description") {
			wanted.Description = *description
		}
		if err := s.Client.Put(s.Ctx, k.itemPath+url.PathEscape(wanted.Name), nil, wanted, nil); err != nil {
			return err
		}
		s.Linef("Applied %s %q", k.noun, wanted.Name)
		return nil
	})
}

// load returns what a file describes or, for a name, what the cluster has.
func (k scopeKind) load(s *cli.Session, argument string) (wanted scope, err error) {
	if !cli.IsFile(argument) && !strings.ContainsAny(argument, "./") {
		existing, err := cli.Fetch[[]scope](s, k.listPath, url.Values{"prefix": {argument}, "per_page": {"1"}})
		if len(existing) > 0 && existing[0].Name == argument {
			return existing[0], nil
		}
		return scope{Name: argument}, err
	}
	name, text, err := cli.ReadInput(s.Cmd, argument)
	if err != nil {
		return wanted, err
	}
	if s.Is("json") {
		k.file.Syntax = document.JSON
	}
	read, err := k.file.Parse(name, text)
	if err != nil {
		return wanted, err
	}
	return *read, nil
}

// newStatusCommand answers to both of Nomad's names: "namespace status" and "node pool info".
func (k scopeKind) newStatusCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use: "status NAME", Aliases: []string{"info"}, Short: "Show a " + k.noun + " with its meta",
		Example: "berth " + k.noun + " status prod", Args: cli.Takes(1, 1), ValidArgsFunction: cli.Completes(k.searchKind),
	}
	cli.AddFormatFlags(cmd)
	return cli.Connected(cmd, func(s *cli.Session, args []string) error {
		found, err := cli.Fetch[scope](s, k.itemPath+url.PathEscape(args[0]), nil)
		if apiclient.HasStatus(err, http.StatusNotFound) {
			return fmt.Errorf("there is no %s %q\nList them with: berth %[1]s list", k.noun, args[0])
		} else if err != nil {
			return err
		}
		if s.WantsData() {
			return s.PrintData(found)
		}
		s.Fields(append(cli.Table{{"Name", found.Name}, {"Description", found.Description}}, namespaceRules(&found)...))
		s.MapSection("Meta", found.Meta)
		return nil
	})
}

func namespaceRules(namespace *scope) (t cli.Table) {
	list := func(label string, names []string) {
		if len(names) > 0 {
			t.Add(label, strings.Join(names, ","))
		}
	}
	if may := namespace.Capabilities; may != nil {
		list("Enabled Drivers", may.EnabledTaskDrivers)
		list("Disabled Drivers", may.DisabledTaskDrivers)
		list("Enabled Network Modes", may.EnabledNetworkModes)
		list("Disabled Network Modes", may.DisabledNetworkModes)
	}
	if pools := namespace.NodePoolConfiguration; pools != nil {
		t.Add("Default Node Pool", namespace.DefaultPool())
		if pools.Allowed != nil && len(pools.Allowed) == 0 {
			t.Add("Allowed Node Pools", namespace.DefaultPool())
		}
		list("Allowed Node Pools", pools.Allowed)
		list("Denied Node Pools", pools.Denied)
	}
	return t
}
