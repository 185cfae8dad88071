package command

import (
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/shoenig/test"
	"github.com/shoenig/test/must"
	"github.com/spf13/cobra"

	"github.com/berth-scheduler/berth/agent"
	"github.com/berth-scheduler/berth/command/internal/cli"
	"github.com/berth-scheduler/berth/internal/spec/objectfile"
)

var (
	fence      = regexp.MustCompile("(?ms)^ *```(\\w*)\n(.*?)^ *```$")
	link       = regexp.MustCompile(`\]\(([^):#]*)(?:#([^)]+))?\)`)
	title      = regexp.MustCompile(`(?m)^#+ (.*)$`)
	notInSlugs = regexp.MustCompile(`[^\w -]`)
	// typed finds what follows "berth" wherever a command can start.
	typed = regexp.MustCompile("(?m)(?:^\\s*|`|\\./|\\(|[$|;)] |sudo )berth ([^`|;&#()>\\n]*)")
	word  = regexp.MustCompile(`^(-?)([a-zA-Z][a-z0-9-]*)(=.*)?$`)
)

func eachPage(t *testing.T, check func(t *testing.T, path, text string)) {
	for _, pattern := range []string{"../*.md", "../docs/*.md", "../docs/contributing/*.md"} {
		paths, err := filepath.Glob(pattern)
		must.NoError(t, err)
		must.SliceNotEmpty(t, paths)
		for _, path := range paths {
			text, err := os.ReadFile(path)
			must.NoError(t, err)
			t.Run(filepath.Base(path), func(t *testing.T) { check(t, path, string(text)) })
		}
	}
}

func TestManualLinksLeadSomewhere(t *testing.T) {
	eachPage(t, func(t *testing.T, path, text string) {
		for _, found := range link.FindAllStringSubmatch(fence.ReplaceAllString(text, ""), -1) {
			target, anchor := path, found[2]
			if found[1] != "" {
				target = filepath.Join(filepath.Dir(path), found[1])
			}
			if _, err := os.Stat(target); err != nil {
				t.Error(err)
			} else if anchor != "" {
				test.SliceContains(t, anchorsOf(t, target), anchor, test.Sprint(found[0]))
			}
		}
	})
}

func anchorsOf(t *testing.T, path string) (anchors []string) {
	text, err := os.ReadFile(path)
	must.NoError(t, err)
	for _, found := range title.FindAllStringSubmatch(fence.ReplaceAllString(string(text), ""), -1) {
		anchors = append(anchors, strings.ReplaceAll(notInSlugs.ReplaceAllString(strings.ToLower(found[1]), ""), " ", "-"))
	}
	return anchors
}

func TestManualNamesRealTests(t *testing.T) {
	var sources strings.Builder
	must.NoError(t, filepath.WalkDir("..", func(path string, _ fs.DirEntry, err error) error {
		if err != nil || !strings.HasSuffix(path, "_test.go") {
			return err
		}
		text, err := os.ReadFile(path)
		sources.Write(text)
		return err
	}))
	named := regexp.MustCompile("`(Test[A-Z]\\w+)`")
	eachPage(t, func(t *testing.T, _, text string) {
		for _, found := range named.FindAllStringSubmatch(text, -1) {
			test.True(t, strings.Contains(sources.String(), "func "+found[1]+"("), test.Sprint("there is no ", found[1]))
		}
	})
}

func TestManualAndHelpNameRealCommands(t *testing.T) {
	root := newRootCommand()
	root.InitDefaultCompletionCmd()
	check := func(t *testing.T, _, text string) {
		for _, found := range typed.FindAllStringSubmatch(text, -1) {
			test.Eq(t, "", firstUnknown(root, strings.Fields(found[1])), test.Sprint("in: berth ", found[1]))
		}
	}
	eachPage(t, check)
	var visit func(*cobra.Command)
	visit = func(cmd *cobra.Command) {
		check(t, "", cmd.Example)
		for _, sub := range cmd.Commands() {
			visit(sub)
		}
	}
	visit(root)
	must.Eq(t, "staus", firstUnknown(root, []string{"job", "staus"}))
	must.Eq(t, "-jsno", firstUnknown(root, []string{"job", "status", "web", "-jsno"}))
}

func TestMessagesNameRealCommands(t *testing.T) {
	root := newRootCommand()
	root.InitDefaultCompletionCmd()
	advised := regexp.MustCompile("(?:`|\\\\\"|: )berth ([\\w -]+)")
	checked := 0
	must.NoError(t, filepath.WalkDir("..", func(path string, entry fs.DirEntry, err error) error {
		switch {
		case err != nil:
			return err
		case entry.IsDir() && path != ".." && strings.HasPrefix(entry.Name(), "."):
			return fs.SkipDir // .build has the source of past releases
		case !strings.HasSuffix(path, ".go") || strings.HasSuffix(path, "_test.go"):
			return nil
		}
		text, err := os.ReadFile(path)
		for _, found := range advised.FindAllStringSubmatch(string(text), -1) {
			checked++
			test.Eq(t, "", firstUnknown(root, strings.Fields(found[1])), test.Sprint(path, ": berth ", found[1]))
		}
		return err
	}))
	must.Positive(t, checked)
}

// firstUnknown returns the first command or flag of a line that does not exist.
func firstUnknown(cmd *cobra.Command, line []string) string {
	for _, text := range line {
		parts := word.FindStringSubmatch(text)
		_, flagsEnd := cmd.Annotations[cli.TakesCommand]
		switch isFlag := parts != nil && parts[1] == "-"; {
		case isFlag && parts[2] != "h" && cmd.Flags().Lookup(parts[2]) == nil:
			return text
		case isFlag:
		case flagsEnd, parts == nil && cmd.HasSubCommands():
			return ""
		case cmd.HasSubCommands() && cli.Subcommand(cmd, text) == cmd:
			return text
		default:
			cmd = cli.Subcommand(cmd, text)
		}
	}
	return ""
}

// TestManualSamplesAreValid leaves out whole agent files, which e2e's tests start agents from.
func TestManualSamplesAreValid(t *testing.T) {
	opening := regexp.MustCompile(`(?m)^(\w+) `)
	eachPage(t, func(t *testing.T, _, text string) {
		isolate(t)
		for _, block := range fence.FindAllStringSubmatch(text, -1) {
			sample, first := block[2], opening.FindStringSubmatch(block[2])
			if block[1] != "hcl" || first == nil || strings.Contains(sample, "...") {
				continue
			}
			writeFile(t, "sample.hcl", sample)
			switch first[1] {
			case "job", "variable":
				berth(t, 0, "job validate sample.hcl")
			case "pool":
				_, err := objectfile.IPPool.ParseAll("sample.hcl", []byte(sample))
				test.NoError(t, err)
			case "client", "server", "plugin", "acl", "dns":
				_, err := agent.LoadConfig(agent.Sources{Dev: true, Paths: []string{"sample.hcl"}, Settings: []agent.Setting{
					{Key: []string{"bind_addr"}, Value: "10.0.0.1"}, {Key: []string{"insecure"}, Value: "true"},
				}})
				test.NoError(t, err, test.Sprint(sample))
			}
		}
	})
}
