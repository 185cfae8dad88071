package command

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

// session is one run of a command that talks to a cluster.
type session struct {
	*printer
	cmd     *cobra.Command
	ctx     context.Context
	client  apiclient.Client
	stderr  *printer
	verbose bool
	warned  []string
	// unusable says why client could not be set up.
	unusable error
}

// connected gives cmd the flags for reaching a cluster, and run as its action.
func connected(cmd *cobra.Command, run func(s *session, args []string) error) *cobra.Command {
	flags := pflag.NewFlagSet("", pflag.ContinueOnError)
	flags.String("address", "", "The agent's `URL` (BERTH_ADDR, or "+defaultAddress+")")
	flags.String("namespace", "", "The `namespace` to work in, or * for all (BERTH_NAMESPACE)")
	flags.String("region", "", "The `region` that the cluster must be (BERTH_REGION)")
	flags.String("token", "", "The `secret` of an ACL token (BERTH_TOKEN)")
	addTLSFlags(flags)
	flags.Bool("no-color", false, "Never use colour (NO_COLOR)")
	flags.Bool("force-color", false, "Use colour even when not on a terminal")
	flags.VisitAll(func(flag *pflag.Flag) { flag.Annotations = map[string][]string{connectionFlag: nil} })
	cmd.Flags().AddFlagSet(flags)
	if cmd.ValidArgsFunction == nil {
		cmd.ValidArgsFunction = cobra.NoFileCompletions
	}
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		s := newSession(cmd)
		if s.unusable != nil {
			return s.unusable
		}
		return explainUnusedVariables(cmd, run(s, args))
	}
	return cmd
}

func newSession(cmd *cobra.Command) *session {
	s := &session{cmd: cmd, ctx: cmd.Context()}
	s.client = apiclient.Client{
		Address:   cmp.Or(accessSetting(cmd, "address"), defaultAddress),
		Namespace: cmp.Or(s.flag("namespace"), setting("NAMESPACE")),
		Region:    cmp.Or(s.flag("region"), setting("REGION")),
		Token:     accessSetting(cmd, "token"),
	}
	s.unusable = cmp.Or(checkAddress(cmd), secure(cmd, &s.client))
	s.printer, s.stderr = &printer{w: cmd.OutOrStdout()}, &printer{w: cmd.ErrOrStderr()}
	for _, p := range []*printer{s.printer, s.stderr} {
		p.colored = usesColor(cmd, p.w)
	}
	s.verbose = s.is("verbose")
	return s
}

func usesColor(cmd *cobra.Command, w io.Writer) bool {
	flags := session{cmd: cmd}
	return !flags.is("no-color") && (flags.is("force-color") || takesColor(w))
}

// flag returns the value of one of the flags that commands share, or "" if this one lacks it.
func (s *session) flag(name string) string {
	if flag := s.cmd.Flags().Lookup(name); flag != nil {
		return flag.Value.String()
	}
	return ""
}

func (s *session) is(name string) bool { return s.flag(name) == "true" }

func addVerboseFlag(cmd *cobra.Command) {
	cmd.Flags().Bool("verbose", false, "Show whole IDs and more detail")
}

// id shortens a UUID, unless the output is verbose.
func (s *session) id(id string) string {
	if s.verbose {
		return id
	}
	return shortID(id)
}

const shortIDLength = 8

func shortID(id string) string { return id[:min(shortIDLength, len(id))] }

// hint returns a command line for the user to run next, in the session's namespace.
func (s *session) hint(command, argument string) string {
	if namespace := s.client.Namespace; namespace != "" && namespace != cmp.Or(setting("NAMESPACE"), "default") {
		command += " -namespace " + shellQuote(namespace)
	}
	return strings.TrimSpace("berth " + command + " " + shellQuote(argument))
}

func shellQuote(word string) string {
	if !strings.ContainsAny(word, " \t\"'`$&|;<>()[]{}*?!#~\\") {
		return word
	}
	return "'" + strings.ReplaceAll(word, "'", `'\''`) + "'"
}

// warn prints warnings, one a line, except those that the local check of a job
// file has already given with their place.
func (s *session) warn(warnings string) {
	earlier := s.warned
	for warning := range strings.Lines(warnings) {
		warning = strings.TrimSpace(warning)
		cause := warning
		if _, rest, placed := strings.Cut(warning, ": "); placed { // by its block, where the local check gave a line
			cause = rest
		}
		if !slices.ContainsFunc(earlier, func(given string) bool { return strings.HasSuffix(given, cause) }) {
			s.stderr.paintf(yellow, "Warning: %s", warning)
			s.warned = append(s.warned, warning)
		}
	}
}

// confirm asks a question to which the default answer is no.
func (s *session) confirm(answers *bufio.Reader, question string) (agreed, answered bool) {
	fmt.Fprintf(s.stderr.w, "%s [y/N] ", escape(question))
	answer, err := answers.ReadString('\n')
	if err != nil && answer == "" {
		s.stderr.linef("")
		return false, false
	}
	answer = strings.ToLower(strings.TrimSpace(answer))
	return answer == "y" || answer == "yes", true
}

// fetch reads one path.
func fetch[T any](s *session, path string, query url.Values) (T, error) {
	var value T
	_, err := s.client.Get(s.ctx, path, query, &value)
	return value, err
}

func addPageFlags(cmd *cobra.Command) {
	cmd.Flags().Uint("per-page", 0, "List at most this `number` of entries")
	cmd.Flags().String("page-token", "", "Start the list at this `token`")
	cmd.Flags().String("filter", "", "List only what matches an `expression`, such as 'Status == \"ready\"'")
}

// showList prints the page of a list that the paging flags select.
func showList[T any](s *session, path string, query url.Values, empty string, show func([]T)) error {
	query.Set("per_page", s.flag("per-page"))
	query.Set("next_token", s.flag("page-token"))
	query.Set("filter", s.flag("filter"))
	var items []T
	meta, err := s.client.Get(s.ctx, path, query, &items)
	switch {
	case err != nil:
		return err
	case s.wantsData():
		err = s.printData(items)
	case len(items) > 0:
		show(items)
	case empty != "":
		s.linef("%s", empty)
	}
	if meta.NextToken != "" {
		s.stderr.linef("There is more: add -page-token %s", shellQuote(meta.NextToken))
	}
	return err
}

func flagValue(on bool) []string { return []string{strconv.FormatBool(on)} }
