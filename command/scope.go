package command

import (
	"bytes"
	"encoding/json"
	"fmt"
	"net/url"
	"os"
	"strings"

	"github.com/hashicorp/hcl/v2"
	"github.com/hashicorp/hcl/v2/gohcl"
	"github.com/hashicorp/hcl/v2/hclsyntax"
	"github.com/spf13/cobra"

	"github.com/berth-scheduler/berth/internal/api"
	structs "github.com/berth-scheduler/berth/nomad-structs"
)

// scopeKind is namespaces or node pools, which have the same fields and commands.
type scopeKind struct {
	noun       string // also the command
	listPath   string
	itemPath   string
	searchKind string
	deleteHelp string
	fileHelp   string
	decode     func(hcl.Body) (scope, hcl.Diagnostics)
}

type scope = structs.Namespace

func newNamespaceCommand() *cobra.Command {
	return scopeKind{
		noun: "namespace", listPath: "namespaces", itemPath: "namespace/", searchKind: api.SearchNamespaces,
		deleteHelp: "Delete a namespace whose jobs are all dead",
		fileHelp:   "  name        = \"prod\"\n  description = \"Production\"\n  meta { owner = \"ops\" }",
		decode:     decodeNamespace,
	}.group("namespace", "Manage namespaces, which keep sets of jobs apart")
}

func newNodePoolCommand() *cobra.Command {
	return scopeKind{
		noun: "node pool", listPath: "node/pools", itemPath: "node/pool/", searchKind: api.SearchNodePools,
		deleteHelp: "Delete a node pool that has no nodes and no live jobs",
		fileHelp:   "  node_pool \"prod\" {\n    description = \"Production\"\n    meta { owner = \"ops\" }\n  }",
		decode:     decodeNodePool,
	}.group("pool", "Manage node pools, the sets of nodes that jobs choose from")
}

func (k scopeKind) group(name, short string) *cobra.Command {
	return newGroup(name, short, k.newApplyCommand(), k.newListCommand(), k.newStatusCommand(), k.newDeleteCommand())
}

func (k scopeKind) newListCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "list", Short: "List the " + k.noun + "s", Example: "berth " + k.noun + " list", Args: takes(0, 0)}
	addPageFlags(cmd)
	addFormatFlags(cmd)
	return connected(cmd, func(s *session, _ []string) error {
		return showList(s, k.listPath, url.Values{}, "No "+k.noun+"s found", func(scopes []scope) {
			t := table{{"Name", "Description"}}
			for _, scope := range scopes {
				t.add(scope.Name, scope.Description)
			}
			s.table(t)
		})
	})
}

func (k scopeKind) newDeleteCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use: "delete NAME", Short: k.deleteHelp, Example: "berth " + k.noun + " delete prod",
		Args: takes(1, 1), ValidArgsFunction: completes(k.searchKind),
	}
	return connected(cmd, func(s *session, args []string) error {
		if err := s.client.Delete(s.ctx, k.itemPath+url.PathEscape(args[0]), nil, nil); err != nil {
			return err
		}
		s.linef("Deleted %s %q", k.noun, args[0])
		return nil
	})
}

func (k scopeKind) newApplyCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:               "apply NAME|FILE",
		Short:             "Create or change a " + k.noun,
		Long:              "Create or change a " + k.noun + ", by name or from a file (- is stdin) such as:\n\n" + k.fileHelp,
		Example:           fmt.Sprintf("berth %[1]s apply -description Production prod\nberth %[1]s apply prod.hcl", k.noun),
		Args:              takes(1, 1),
		ValidArgsFunction: completesFiles,
	}
	description := cmd.Flags().String("description", "", "The `text` that describes it")
	cmd.Flags().Bool("json", false, "Read the file as JSON")
	return connected(cmd, func(s *session, args []string) error {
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
		if err := s.client.Put(s.ctx, k.itemPath+url.PathEscape(wanted.Name), nil, wanted, nil); err != nil {
			return err
		}
		s.linef("Applied %s %q", k.noun, wanted.Name)
		return nil
	})
}

// load returns what a file describes or, for a name, what the cluster has.
func (k scopeKind) load(s *session, argument string) (wanted scope, err error) {
	if !isFile(argument) && !strings.ContainsAny(argument, "./") {
		existing, err := fetch[[]scope](s, k.listPath, url.Values{"prefix": {argument}, "per_page": {"1"}})
		if len(existing) > 0 && existing[0].Name == argument {
			return existing[0], nil
		}
		return scope{Name: argument}, err
	}
	name, text, err := readInput(s.cmd, argument)
	if err != nil {
		return wanted, err
	}
	if s.is("json") {
		decoder := json.NewDecoder(bytes.NewReader(text))
		decoder.DisallowUnknownFields()
		if err := decoder.Decode(&wanted); err != nil {
			return wanted, fmt.Errorf("%s: %w", name, err)
		}
		return wanted, nil
	}
	file, problems := hclsyntax.ParseConfig(text, name, hcl.InitialPos)
	if !problems.HasErrors() {
		wanted, problems = k.decode(file.Body)
	}
	if problems.HasErrors() {
		return wanted, problems
	}
	return wanted, nil
}

func isFile(argument string) bool {
	info, err := os.Stat(argument)
	return argument == "-" || err == nil && !info.IsDir()
}

type metaBlock struct {
	Values map[string]string `hcl:",remain"`
}

func (m *metaBlock) values() map[string]string {
	if m == nil {
		return nil
	}
	return m.Values
}

func decodeNamespace(body hcl.Body) (scope, hcl.Diagnostics) {
	var file struct {
		Name        string     `hcl:"name"`
		Description string     `hcl:"description,optional"`
		Meta        *metaBlock `hcl:"meta,block"`
	}
	problems := gohcl.DecodeBody(body, nil, &file)
	return scope{Name: file.Name, Description: file.Description, Meta: file.Meta.values()}, problems
}

func decodeNodePool(body hcl.Body) (scope, hcl.Diagnostics) {
	var file struct {
		Pool struct {
			Name        string     `hcl:"name,label"`
			Description string     `hcl:"description,optional"`
			Meta        *metaBlock `hcl:"meta,block"`
		} `hcl:"node_pool,block"`
	}
	problems := gohcl.DecodeBody(body, nil, &file)
	return scope{Name: file.Pool.Name, Description: file.Pool.Description, Meta: file.Pool.Meta.values()}, problems
}
