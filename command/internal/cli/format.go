package cli

import (
	"bytes"
	"encoding/json"
	"io"
	"strings"
	"text/template"

	"github.com/spf13/cobra"
)

func AddFormatFlags(cmd *cobra.Command) {
	cmd.Flags().Bool("json", false, "Print JSON")
	cmd.Flags().String("t", "", "Print through a Go `template`")
}

// WantsData reports whether the output is for a program.
func (s *Session) WantsData() bool { return s.Is("json") || s.Flag("t") != "" }

func (s *Session) PrintData(value any) error {
	if s.Flag("t") == "" {
		return s.JSON(value)
	}
	if s.Is("json") {
		return UsageError(s.Cmd, "-json and -t cannot be used together")
	}
	return s.PrintTemplate(s.Flag("t"), value)
}

func (s *Session) PrintTemplate(source string, value any) error {
	format, err := template.New("template").Parse(source)
	if err != nil {
		return err
	}
	var text bytes.Buffer
	if err := format.Execute(&text, value); err != nil {
		return err
	}
	return s.Data(text.String() + "\n")
}

func (p *Printer) JSON(value any) error {
	var text strings.Builder
	encoder := json.NewEncoder(&text)
	encoder.SetEscapeHTML(false)
	encoder.SetIndent("", "    ")
	if err := encoder.Encode(value); err != nil {
		return err
	}
	return p.Data(text.String())
}

// Data writes text that is meant for a program, and so is escaped only on a terminal.
func (p *Printer) Data(text string) error {
	if IsTerminal(p.Out) {
		text = EscapeLines(text)
	}
	_, err := io.WriteString(p.Out, text)
	return err
}
