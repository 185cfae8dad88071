package command

import (
	_ "embed"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"regexp"

	"github.com/spf13/cobra"
)

//go:embed example.nomad.hcl
var exampleJob []byte

func newJobInitCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "init [FILE]",
		Short: "Write an example job file",
		Long:  "Write an example job file, example.nomad.hcl unless another is named.",
		Example: `berth job init
			berth job init -short web.nomad.hcl`,
		Args: takes(0, 1),
	}
	short := cmd.Flags().Bool("short", false, "Leave out the comments")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		path, text := append(args, "example.nomad.hcl")[0], exampleJob
		if *short {
			text = regexp.MustCompile(`(?m)^ *#.*\n`).ReplaceAll(text, nil)
		}
		if err := writeNewFile(path, text); err != nil {
			return err
		}
		out := printer{w: cmd.OutOrStdout()}
		out.linef("Example job file written to %s", path)
		out.linef("Run it with: berth job run %s", shellQuote(path))
		return nil
	}
	return cmd
}

func writeNewFile(path string, text []byte) error {
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o644)
	if errors.Is(err, fs.ErrExist) {
		return fmt.Errorf("%s already exists: name another file", path)
	}
	if err != nil {
		return err
	}
	_, err = file.Write(text)
	return errors.Join(err, file.Close())
}
