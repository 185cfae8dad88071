package cli

import (
	"bytes"
	"errors"
	"io"
	"slices"
	"strings"
	"unicode"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/berth-scheduler/berth/internal/base/suggest"
)

// DoubleDashes rewrites Nomad's -flag as the --flag that pflag reads. Every
// flag is therefore declared by its long name, even one of a single letter.
func DoubleDashes(root *cobra.Command, args []string) []string {
	rewritten := append([]string{}, args...) // never nil, for which cobra reads os.Args
	cmd := root
	for i := 0; i < len(args) && args[i] != "--"; i++ {
		if !isFlag(args[i]) {
			if _, flagsEnd := cmd.Annotations[TakesCommand]; flagsEnd {
				break
			}
			cmd = Subcommand(cmd, args[i])
			continue
		}
		name, _, hasValue := strings.Cut(strings.TrimLeft(args[i], "-"), "=")
		if name != "h" {
			rewritten[i] = "--" + strings.TrimLeft(args[i], "-")
		}
		if flag := cmd.Flags().Lookup(name); flag != nil && flag.NoOptDefVal == "" && !hasValue {
			i++ // the flag's value, whatever it looks like
		}
	}
	return rewritten
}

func isFlag(arg string) bool {
	name := strings.TrimLeft(arg, "-")
	return name != arg && name != "" && unicode.IsLetter(rune(name[0]))
}

// Subcommand returns the command under cmd with the given name, or else cmd.
func Subcommand(cmd *cobra.Command, name string) *cobra.Command {
	for _, sub := range cmd.Commands() {
		if sub.Name() == name || sub.HasAlias(name) {
			return sub
		}
	}
	return cmd
}

func ExplainFlagError(cmd *cobra.Command, err error) error {
	unknown, ok := errors.AsType[*pflag.NotExistError](err)
	if !ok {
		return UsageError(cmd, "%s", strings.Replace(err.Error(), "--", "-", 1))
	}
	typed := unknown.GetSpecifiedName()
	var names []string
	cmd.Flags().VisitAll(func(flag *pflag.Flag) { names = append(names, flag.Name) })
	if nearest := suggest.Closest(typed, names); nearest != "" {
		return UsageError(cmd, "unknown flag -%s; did you mean -%s?", typed, nearest)
	}
	return UsageError(cmd, "unknown flag -%s", typed)
}

// IsFlagCompletion reports whether a shell asks to complete a flag begun with one dash.
func IsFlagCompletion(args []string) bool {
	if len(args) < 2 || !slices.Contains([]string{cobra.ShellCompRequestCmd, cobra.ShellCompNoDescRequestCmd}, args[0]) {
		return false
	}
	last := args[len(args)-1]
	return strings.HasPrefix(last, "-") && !strings.HasPrefix(last, "--")
}

// SingleDashWriter takes a dash off each completion, which cobra writes one at a time.
type SingleDashWriter struct{ io.Writer }

func (w SingleDashWriter) Write(line []byte) (int, error) {
	if !bytes.HasPrefix(line, []byte("--")) {
		return w.Writer.Write(line)
	}
	n, err := w.Writer.Write(line[1:])
	return n + 1, err
}

// TakesCommand annotates a command whose flags end at its first argument.
const TakesCommand = "takes-command"

func (s *Session) ListFlag(name string) []string {
	values, _ := s.Cmd.Flags().GetStringArray(name) // declared by addVariableFlags
	return values
}
