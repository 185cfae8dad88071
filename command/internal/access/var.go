package access

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/berth-scheduler/berth/command/internal/cli"
	"github.com/berth-scheduler/berth/internal/api"
	apiclient "github.com/berth-scheduler/berth/internal/api/client"
	"github.com/berth-scheduler/berth/internal/spec/objectfile"
)

func VarCommand() *cobra.Command {
	return cli.NewGroup("var", "Keep secrets and settings for tasks, encrypted",
		newVarPutCommand(), newVarGetCommand(), newVarListCommand(), newVarPurgeCommand(), newVarInitCommand(), newVarLockCommand())
}

// varFormats are the values that a command's -out takes. The first is the default on a terminal.
type varFormats []string

func (f varFormats) addFlags(cmd *cobra.Command) {
	cmd.Flags().String("out", "", "The output's `format`: "+strings.Join(f, ", ")+" (default "+f[0]+" on a terminal, or else json)")
	cmd.Flags().String("template", "", "The Go `template` for -out go-template")
}

// choose returns the format that the flags ask for.
func (f varFormats) choose(s *cli.Session) (string, error) {
	format := s.Flag("out")
	if cli.IsTerminal(s.Out) {
		format = cmp.Or(format, f[0])
	}
	format = cmp.Or(format, "json")
	switch {
	case !slices.Contains(f, format):
		return "", cli.UsageError(s.Cmd, "-out must be one of %s", strings.Join(f, ", "))
	case (format == "go-template") != (s.Flag("template") != ""):
		return "", cli.UsageError(s.Cmd, "-out go-template and -template need each other")
	}
	return format, nil
}

func showVariable(s *cli.Session, format string, variable *api.Variable) error {
	switch format {
	case "json":
		return s.JSON(variable)
	case "go-template":
		return s.PrintTemplate(s.Flag("template"), variable)
	case "hcl":
		return s.Data(objectfile.FormatVariable(variable))
	case "table":
		var head cli.Table
		head.Add("Namespace", variable.Namespace)
		head.Add("Path", variable.Path)
		head.Add("Create Time", cli.Timestamp(time.Unix(0, variable.CreateTime)))
		head.Add("Modify Time", cli.Timestamp(time.Unix(0, variable.ModifyTime)))
		head.Add("Check Index", variable.ModifyIndex)
		s.Fields(head)
		s.MapSection("Items", variable.Items)
	}
	return nil
}

func newVarGetCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "get PATH",
		Short: "Show a variable with its items",
		Example: `berth var get nomad/jobs/web
			berth var get -item password nomad/jobs/web`,
		Args: cli.Takes(1, 1),
	}
	formats := varFormats{"table", "json", "hcl", "go-template", "none"}
	formats.addFlags(cmd)
	item := cmd.Flags().String("item", "", "Print only the value of this `key`, as it is")
	return cli.Connected(cmd, func(s *cli.Session, args []string) error {
		format, err := formats.choose(s)
		if err != nil {
			return err
		}
		variable, err := cli.Fetch[*api.Variable](s, api.VariablePath(args[0]), nil)
		switch {
		case apiclient.HasStatus(err, http.StatusNotFound):
			return fmt.Errorf("there is no variable %q\nList them with: %s", args[0], s.Hint("var list", ""))
		case err != nil:
			return err
		case !cmd.Flags().Changed("item"):
			return showVariable(s, format, variable)
		}
		value, ok := variable.Items[*item]
		if !ok {
			return fmt.Errorf("variable %q has no item %q: it has %s", args[0], *item, strings.Join(cli.SortedKeys(variable.Items), ", "))
		}
		return s.Data(value)
	})
}

func newVarListCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use: "list [PREFIX]", Short: "List variables, without their items", Example: "berth var list nomad/jobs", Args: cli.Takes(0, 1),
	}
	formats := varFormats{"table", "json", "terse", "go-template"}
	formats.addFlags(cmd)
	cli.AddPageFlags(cmd)
	return cli.Connected(cmd, func(s *cli.Session, args []string) error {
		format, err := formats.choose(s)
		if err != nil {
			return err
		}
		variables := []api.VariableStub{}
		err = cli.ShowList(s, "vars", url.Values{"prefix": args}, "", func(page []api.VariableStub) { variables = page })
		if err != nil {
			return err
		}
		return showVariables(s, format, variables)
	})
}

func showVariables(s *cli.Session, format string, variables []api.VariableStub) error {
	switch {
	case format == "json":
		return s.JSON(variables)
	case format == "go-template":
		return s.PrintTemplate(s.Flag("template"), variables)
	case format == "terse":
		for _, variable := range variables {
			if s.Client.Namespace == api.AllNamespaces {
				variable.Path += "@" + variable.Namespace
			}
			s.Linef("%s", variable.Path)
		}
	case len(variables) == 0:
		s.Linef("No variables found")
	default:
		t := cli.Table{{"Namespace", "Path", "Last Updated"}}
		for _, variable := range variables {
			t.Add(variable.Namespace, variable.Path, cli.Timestamp(time.Unix(0, variable.ModifyTime)))
		}
		s.Table(t)
	}
	return nil
}

func newVarPurgeCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:     "purge PATH",
		Short:   "Delete a variable for good",
		Example: "berth var purge nomad/jobs/web",
		Args:    cli.Takes(1, 1),
	}
	cmd.Flags().Uint64("check-index", 0, "Delete it only if its modify `index` is this")
	return cli.Connected(cmd, func(s *cli.Session, args []string) error {
		query := url.Values{}
		if cmd.Flags().Changed("check-index") {
			query.Set("cas", s.Flag("check-index"))
		}
		if err := s.Client.Delete(s.Ctx, api.VariablePath(args[0]), query, nil); err != nil {
			return explainVariableConflict(err, "Nothing was deleted")
		}
		s.Linef("Purged variable %q", args[0])
		return nil
	})
}

// explainVariableConflict words a failed check-and-set, whose answer may hold secrets.
func explainVariableConflict(err error, outcome string) error {
	answer, ok := errors.AsType[*apiclient.StatusError](err)
	if !ok || answer.Code != http.StatusConflict {
		return err
	}
	var current api.VariableStub
	switch {
	case json.Unmarshal([]byte(answer.Message), &current) != nil: // a large one is cut short
		return fmt.Errorf("the variable exists, with another modify index\n%s", outcome)
	case current.Lock != nil:
		return fmt.Errorf("variable %q is locked: only the lock's holder can change it", current.Path)
	case current.ModifyIndex == 0:
		return fmt.Errorf("variable %q does not exist, and so has no modify index\n%s", current.Path, outcome)
	}
	return fmt.Errorf("variable %q exists, with modify index %d\n%s", current.Path, current.ModifyIndex, outcome)
}

const exampleVariableHCL = `# Store this with: berth var put @FILE
# A path or -namespace on the command line outranks the one here.
# The tasks of the job "example" can read this path without a policy.
path = "nomad/jobs/example"
# namespace = "default"

# The items are encrypted together, and may take 64 KiB.
items {
  key1 = "value 1"
  key2 = "value 2"
}
`

const exampleVariableJSON = `{
  "Path": "nomad/jobs/example",
  "Items": {
    "key1": "value 1",
    "key2": "value 2"
  }
}
`

func newVarInitCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:     "init [FILE]",
		Short:   "Write an example variable specification",
		Long:    "Write an example variable specification, spec.nv.hcl or spec.nv.json unless another is named.",
		Example: "berth var init -out json",
		Args:    cli.Takes(0, 1),
	}
	format := cmd.Flags().String("out", "hcl", "The file's `format`: hcl or json")
	quiet := cmd.Flags().Bool("quiet", false, "Print nothing")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		text, known := map[string]string{"hcl": exampleVariableHCL, "json": exampleVariableJSON}[*format]
		if !known {
			return cli.UsageError(cmd, "-out must be hcl or json")
		}
		path := append(args, "spec.nv."+*format)[0]
		if err := cli.WriteNewFile(path, []byte(text)); err != nil {
			return err
		}
		if !*quiet {
			(&cli.Printer{Out: cmd.OutOrStdout()}).Linef("Example variable specification written to %s", path)
		}
		return os.Chmod(path, 0o600) // it is about to hold secrets
	}
	return cmd
}
