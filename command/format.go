package command

import (
	"bytes"
	"encoding/json"
	"io"
	"strings"
	"text/template"

	"github.com/spf13/cobra"
)

func addFormatFlags(cmd *cobra.Command) {
	cmd.Flags().Bool("json", false, "Print JSON")
	cmd.Flags().String("t", "", "Print through a Go `template`")
}

// wantsData reports whether the output is for a program.
func (s *session) wantsData() bool { return s.is("json") || s.flag("t") != "" }

func (s *session) printData(value any) error {
	if s.flag("t") == "" {
		return s.json(value)
	}
	if s.is("json") {
		return usageError(s.cmd, "-json and -t cannot be used together")
	}
	return s.printTemplate(s.flag("t"), value)
}

func (s *session) printTemplate(source string, value any) error {
	format, err := template.New("template").Parse(source)
	if err != nil {
		return err
	}
	var text bytes.Buffer
	if err := format.Execute(&text, value); err != nil {
		return err
	}
	return s.data(text.String() + "\n")
}

func (p *printer) json(value any) error {
	var text strings.Builder
	encoder := json.NewEncoder(&text)
	encoder.SetEscapeHTML(false)
	encoder.SetIndent("", "    ")
	if err := encoder.Encode(value); err != nil {
		return err
	}
	return p.data(text.String())
}

// data writes text that is meant for a program, and so is escaped only on a terminal.
func (p *printer) data(text string) error {
	if isTerminal(p.w) {
		text = escapeLines(text)
	}
	_, err := io.WriteString(p.w, text)
	return err
}
