package cli

import (
	"cmp"
	"fmt"
	"io"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/mattn/go-runewidth"
	"github.com/spf13/cobra"
)

// Printer writes for people. It escapes everything that it is given.
type Printer struct {
	Out     io.Writer
	colored bool
}

// NewPrinter returns a printer on w, in colour if the command's flags and w allow it.
func NewPrinter(cmd *cobra.Command, w io.Writer) *Printer {
	return &Printer{Out: w, colored: UsesColor(cmd, w)}
}

func (p *Printer) Linef(format string, args ...any) { p.Paintf(Plain, format, args...) }

func (p *Printer) Paintf(c Color, format string, args ...any) {
	fmt.Fprintln(p.Out, c.Apply(p.colored, Escape(fmt.Sprintf(format, args...))))
}

// Heading starts a section.
func (p *Printer) Heading(format string, args ...any) {
	p.Linef("")
	p.Paintf(Bold, format, args...)
}

// Table is rows of cells; the first row names the columns.
type Table [][]string

func (t *Table) Add(cells ...any) {
	row := make([]string, len(cells))
	for i, cell := range cells {
		row[i] = fmt.Sprint(cell)
	}
	*t = append(*t, row)
}

// Drop removes the column of a name.
func (t Table) Drop(name string) {
	column := slices.Index(t[0], name)
	for i := range t {
		t[i] = slices.Delete(t[i], column, column+1)
	}
}

func (p *Printer) Table(t Table) { p.columns(t, "  ") }

// Fields prints rows of a name and a value.
func (p *Printer) Fields(t Table) { p.columns(t, " = ") }

func (p *Printer) columns(t Table, gap string) {
	widths := map[int]int{}
	for _, row := range t {
		for i, cell := range row {
			row[i] = cmp.Or(Escape(cell), "<none>")
			widths[i] = max(widths[i], runewidth.StringWidth(row[i]))
		}
	}
	for _, row := range t {
		for i := range len(row) - 1 {
			row[i] = runewidth.FillRight(row[i], widths[i])
		}
		fmt.Fprintln(p.Out, strings.Join(row, gap))
	}
}

// Section prints a table under a heading, unless it has only its column names.
func (p *Printer) Section(heading string, t Table) {
	if len(t) > 1 {
		p.Heading("%s", heading)
		p.Table(t)
	}
}

// MapSection prints a map under a heading, unless it is empty.
func (p *Printer) MapSection(heading string, values map[string]string) {
	var t Table
	for _, key := range SortedKeys(values) {
		t.Add(key, values[key])
	}
	if len(t) > 0 {
		p.Heading("%s", heading)
		p.Fields(t)
	}
}

func SortedKeys[V any](m map[string]V) []string { return slices.Sorted(maps.Keys(m)) }

// Count returns a number with its noun, such as "1 node" or "2 nodes".
func Count(n int, noun string) string {
	if n == 1 {
		return "1 " + noun
	}
	return fmt.Sprintf("%d %ss", n, noun)
}

func Timestamp(t time.Time) string {
	if t.IsZero() || t.Unix() == 0 {
		return "N/A"
	}
	return t.Local().Format(time.RFC3339)
}

// When shows Unix nanoseconds as an age or, if the output is verbose, as a time.
func (s *Session) When(nanos int64) string {
	age := max(0, time.Since(time.Unix(0, nanos)))
	switch {
	case s.Verbose:
		return Timestamp(time.Unix(0, nanos))
	case age >= 24*time.Hour:
		return fmt.Sprintf("%dd%dh ago", int(age.Hours())/24, int(age.Hours())%24)
	case age >= time.Hour:
		return fmt.Sprintf("%dh%dm ago", int(age.Hours()), int(age.Minutes())%60)
	}
	return age.Truncate(time.Second).String() + " ago"
}

func Mebibytes[N int | int64](n N) string {
	if n >= 10<<10 {
		return fmt.Sprintf("%.1f GiB", float64(n)/1024)
	}
	return fmt.Sprintf("%d MiB", n)
}
