// Package cli is what all commands share: the session with a cluster, flags, help and printing.
package cli

import (
	"bufio"
	"cmp"
	"context"
	"fmt"
	"io"
	"net/url"
	"slices"
	"strconv"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	apiclient "github.com/berth-scheduler/berth/internal/api/client"
)

const defaultAddress = "127.0.0.1:4646"

// Session is one run of a command that talks to a cluster.
type Session struct {
	*Printer
	Cmd     *cobra.Command
	Ctx     context.Context
	Client  apiclient.Client
	Stderr  *Printer
	Verbose bool
	warned  []string
	// unusable says why client could not be set up.
	unusable error
}

// connected annotates a command that reaches a cluster.
const connected = "connected"

// Connected gives cmd run as its action. AddConnectionFlags then gives it the flags for reaching a cluster.
func Connected(cmd *cobra.Command, run func(s *Session, args []string) error) *cobra.Command {
	if cmd.Annotations == nil {
		cmd.Annotations = map[string]string{}
	}
	cmd.Annotations[connected] = ""
	if cmd.ValidArgsFunction == nil {
		cmd.ValidArgsFunction = cobra.NoFileCompletions
	}
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		s := NewSession(cmd)
		if s.unusable != nil {
			return s.unusable
		}
		return explainUnusedVariables(cmd, run(s, args))
	}
	return cmd
}

// AddConnectionFlags completes the Connected commands under parent that a command line may name, or all if it is empty.
// To complete all would take most of the time in which a command starts.
func AddConnectionFlags(parent *cobra.Command, args []string) {
	for _, cmd := range parent.Commands() {
		if len(args) > 0 && !slices.Contains(args, cmd.Name()) && !slices.ContainsFunc(args, cmd.HasAlias) {
			continue
		}
		if _, ok := cmd.Annotations[connected]; ok {
			cmd.Flags().AddFlagSet(connectionFlags())
		}
		AddConnectionFlags(cmd, args)
	}
}

func connectionFlags() *pflag.FlagSet {
	flags := pflag.NewFlagSet("", pflag.ContinueOnError)
	flags.String("address", "", "The agent's `URL` (BERTH_ADDR, or "+defaultAddress+")")
	flags.String("namespace", "", "The `namespace` to work in, or * for all (BERTH_NAMESPACE)")
	flags.String("region", "", "The `region` that the cluster must be (BERTH_REGION)")
	flags.String("token", "", "The `secret` of an ACL token (BERTH_TOKEN)")
	AddTLSFlags(flags)
	flags.Bool("no-color", false, "Never use colour (NO_COLOR)")
	flags.Bool("force-color", false, "Use colour even when not on a terminal")
	flags.VisitAll(func(flag *pflag.Flag) { flag.Annotations = map[string][]string{connectionFlag: nil} })
	return flags
}

func NewSession(cmd *cobra.Command) *Session {
	s := &Session{Cmd: cmd, Ctx: cmd.Context()}
	s.Client = apiclient.Client{
		Address:   cmp.Or(accessSetting(cmd, "address"), defaultAddress),
		Namespace: cmp.Or(s.Flag("namespace"), Setting("NAMESPACE")),
		Region:    cmp.Or(s.Flag("region"), Setting("REGION")),
		Token:     strings.TrimSpace(accessSetting(cmd, "token")), // as read from a file, it ends in a newline
	}
	s.unusable = cmp.Or(checkAddress(cmd), secure(cmd, &s.Client))
	s.Printer = NewPrinter(cmd, cmd.OutOrStdout())
	s.Stderr = NewPrinter(cmd, cmd.ErrOrStderr())
	s.Verbose = s.Is("verbose")
	return s
}

func UsesColor(cmd *cobra.Command, w io.Writer) bool {
	flags := Session{Cmd: cmd}
	return !flags.Is("no-color") && (flags.Is("force-color") || TakesColor(w))
}

// Flag returns the value of one of the flags that commands share, or "" if this one lacks it.
func (s *Session) Flag(name string) string {
	if flag := s.Cmd.Flags().Lookup(name); flag != nil {
		return flag.Value.String()
	}
	return ""
}

func (s *Session) Is(name string) bool { return s.Flag(name) == "true" }

func AddVerboseFlag(cmd *cobra.Command) {
	cmd.Flags().Bool("verbose", false, "Show whole IDs and more detail")
}

// ID shortens a UUID, unless the output is verbose.
func (s *Session) ID(id string) string {
	if s.Verbose {
		return id
	}
	return ShortID(id)
}

const shortIDLength = 8

func ShortID(id string) string { return id[:min(shortIDLength, len(id))] }

// Hint returns a command line for the user to run next, in the session's namespace.
func (s *Session) Hint(command, argument string) string {
	if namespace := s.Client.Namespace; namespace != "" && namespace != cmp.Or(Setting("NAMESPACE"), "default") {
		command += " -namespace " + ShellQuote(namespace)
	}
	return strings.TrimSpace("berth " + command + " " + ShellQuote(argument))
}

func ShellQuote(word string) string {
	if !strings.ContainsAny(word, " \t\"'`$&|;<>()[]{}*?!#~\\") {
		return word
	}
	return "'" + strings.ReplaceAll(word, "'", `'\''`) + "'"
}

// Warn prints warnings, one a line, except those that the local check of a job
// file has already given with their place.
func (s *Session) Warn(warnings string) {
	earlier := s.warned
	for warning := range strings.Lines(warnings) {
		warning = strings.TrimSpace(warning)
		cause := warning
		if _, rest, placed := strings.Cut(warning, ": "); placed { // by its block, where the local check gave a line
			cause = rest
		}
		if !slices.ContainsFunc(earlier, func(given string) bool { return strings.HasSuffix(given, cause) }) {
			s.Stderr.Paintf(Yellow, "Warning: %s", warning)
			s.warned = append(s.warned, warning)
		}
	}
}

// Confirm asks a question to which the default answer is no.
func (s *Session) Confirm(answers *bufio.Reader, question string) (agreed, answered bool) {
	fmt.Fprintf(s.Stderr.Out, "%s [y/N] ", Escape(question))
	answer, err := answers.ReadString('\n')
	if err != nil && answer == "" {
		s.Stderr.Linef("")
		return false, false
	}
	answer = strings.ToLower(strings.TrimSpace(answer))
	return answer == "y" || answer == "yes", true
}

// Fetch reads one path.
func Fetch[T any](s *Session, path string, query url.Values) (T, error) {
	var value T
	_, err := s.Client.Get(s.Ctx, path, query, &value)
	return value, err
}

func AddPageFlags(cmd *cobra.Command) {
	cmd.Flags().Uint("per-page", 0, "List at most this `number` of entries")
	cmd.Flags().String("page-token", "", "Start the list at this `token`")
	cmd.Flags().String("filter", "", "List only what matches an `expression`, such as 'Status == \"ready\"'")
}

// ShowList prints the page of a list that the paging flags select.
func ShowList[T any](s *Session, path string, query url.Values, empty string, show func([]T)) error {
	query.Set("per_page", s.Flag("per-page"))
	query.Set("next_token", s.Flag("page-token"))
	query.Set("filter", s.Flag("filter"))
	var items []T
	meta, err := s.Client.Get(s.Ctx, path, query, &items)
	switch {
	case err != nil:
		return err
	case s.WantsData():
		err = s.PrintData(items)
	case len(items) > 0:
		show(items)
	case empty != "":
		s.Linef("%s", empty)
	}
	if meta.NextToken != "" {
		s.Stderr.Linef("There is more: add -page-token %s", ShellQuote(meta.NextToken))
	}
	return err
}

func FlagValue(on bool) []string { return []string{strconv.FormatBool(on)} }
