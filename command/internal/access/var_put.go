package access

import (
	"cmp"
	"fmt"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"unicode/utf8"

	"github.com/spf13/cobra"

	"github.com/berth-scheduler/berth/command/internal/cli"
	"github.com/berth-scheduler/berth/internal/api"
	"github.com/berth-scheduler/berth/internal/spec/objectfile"
)

func newVarPutCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "put [PATH] [@SPEC | -] [KEY=VALUE]...",
		Short: "Create or replace a variable",
		Long: `Create or replace a variable, from a specification in HCL or JSON, from pairs, or from both.
A pair outranks the specification. Its VALUE may be @FILE, or - for stdin; write \@ for a leading @.

An existing variable is replaced, with all of its items, only with -force or if its modify
index is the one in -check-index or in the specification.`,
		Example: `berth var put nomad/jobs/web user=shop password=@password.txt
			berth var get -out hcl nomad/jobs/web | berth var put - port=5432`,
		Args:              cli.Takes(1, -1),
		ValidArgsFunction: cli.CompletesFiles,
	}
	formats := varFormats{"none", "json", "hcl", "table", "go-template"}
	formats.addFlags(cmd)
	cmd.Flag("out").Usage += ". The items are printed only if -out is given"
	checkIndex := cmd.Flags().Uint64("check-index", 0, "Write only if the variable's modify `index` is this; 0 for a new one")
	force := cmd.Flags().Bool("force", false, "Write whatever the variable's index is")
	in := cmd.Flags().String("in", "", "The specification's `format`, hcl or json. Berth tells them apart without it")
	cli.AddVerboseFlag(cmd)
	return cli.Connected(cmd, func(s *cli.Session, args []string) error {
		format, err := formats.choose(s)
		switch {
		case err != nil:
			return err
		case !slices.Contains([]string{"", "hcl", "json"}, *in):
			return cli.UsageError(cmd, "-in must be hcl or json")
		case *force && cmd.Flags().Changed("check-index"):
			return cli.UsageError(cmd, "-force and -check-index cannot be used together")
		}
		variable, err := readVariableArguments(cmd, args)
		if err != nil {
			return err
		}
		if cmd.Flags().Changed("check-index") {
			variable.ModifyIndex = *checkIndex
		}
		return putVariable(s, variable, *force, format)
	})
}

func putVariable(s *cli.Session, variable *api.Variable, force bool, format string) error {
	s.Client.Namespace = cmp.Or(s.Flag("namespace"), variable.Namespace, s.Client.Namespace)
	query := url.Values{}
	if !force {
		query.Set("cas", strconv.FormatUint(variable.ModifyIndex, 10))
	}
	request := api.Variable{VariableStub: api.VariableStub{Lock: variable.Lock}, Items: variable.Items}
	stored := api.Variable{}
	if err := s.Client.Put(s.Ctx, api.VariablePath(variable.Path), query, request, &stored); err != nil {
		return explainVariableConflict(err,
			"Nothing was written. To replace all of its items, give its index with -check-index, or use -force")
	}
	s.Stderr.Linef("Stored variable %q with modify index %d", stored.Path, stored.ModifyIndex)
	if s.Flag("out") == "" {
		stored.Items = nil // a script's output ends up in logs
	}
	return showVariable(s, format, &stored)
}

// readVariableArguments quotes no argument in its errors, since a mistyped pair holds a secret.
func readVariableArguments(cmd *cobra.Command, args []string) (*api.Variable, error) {
	isSpec := func(arg string) bool { return arg == "-" || strings.HasPrefix(arg, "@") }
	readsStdin := func(arg string) bool {
		_, value, _ := strings.Cut(arg, "=")
		return arg == "-" || value == "-"
	}
	if first := slices.IndexFunc(args, readsStdin); first >= 0 && slices.ContainsFunc(args[first+1:], readsStdin) {
		return nil, cli.UsageError(cmd, "only one argument can come from stdin")
	}
	path, variable := "", &api.Variable{}
	if !isSpec(args[0]) && !strings.Contains(args[0], "=") {
		path = args[0]
		args = args[1:]
	}
	if len(args) > 0 && isSpec(args[0]) {
		name, text, err := cli.ReadInput(cmd, strings.TrimPrefix(args[0], "@"))
		if err != nil {
			return nil, err
		}
		variable, err = objectfile.Variable.Parse(name, text)
		if err != nil {
			return nil, err
		}
		args = args[1:]
	}
	variable.Path = cmp.Or(path, variable.Path)
	if variable.Path == "" {
		return nil, cli.UsageError(cmd, "the variable has no path: give one as the first argument, or in the specification")
	}
	if variable.Items == nil {
		variable.Items = map[string]string{}
	}
	for i, pair := range args {
		key, value, isPair := strings.Cut(pair, "=")
		if !isPair || key == "" {
			return nil, cli.UsageError(cmd,
				"item %d is not of the form KEY=VALUE; a specification is named as @FILE, before the items", i+1)
		}
		var err error
		variable.Items[key], err = readItemValue(cmd, value)
		if err != nil {
			return nil, fmt.Errorf("item %q: %w", key, err)
		}
	}
	for key, value := range variable.Items {
		if !utf8.ValidString(key) || !utf8.ValidString(value) { // JSON would alter it
			return nil, fmt.Errorf("item %q is not UTF-8 text: encode it first, as with base64", key)
		}
	}
	return variable, nil
}

func readItemValue(cmd *cobra.Command, value string) (string, error) {
	switch {
	case strings.HasPrefix(value, `\@`):
		return value[1:], nil
	case value == "-" || strings.HasPrefix(value, "@"):
		raw, err := cli.ReadRaw(cmd, strings.TrimPrefix(value, "@"))
		return string(raw), err
	}
	return value, nil
}
