package command

import (
	"cmp"
	"fmt"
	"io"
	"maps"
	"slices"
	"strings"
	"time"
)

// printer writes for people. It escapes everything that it is given.
type printer struct {
	w       io.Writer
	colored bool
}

func (p *printer) linef(format string, args ...any) { p.paintf(plain, format, args...) }

func (p *printer) paintf(c color, format string, args ...any) {
	fmt.Fprintln(p.w, c.apply(p.colored, escape(fmt.Sprintf(format, args...))))
}

// heading starts a section.
func (p *printer) heading(format string, args ...any) {
	p.linef("")
	p.paintf(bold, format, args...)
}

// table is rows of cells; the first row names the columns.
type table [][]string

func (t *table) add(cells ...any) {
	row := make([]string, len(cells))
	for i, cell := range cells {
		row[i] = fmt.Sprint(cell)
	}
	*t = append(*t, row)
}

// drop removes the column of a name.
func (t table) drop(name string) {
	column := slices.Index(t[0], name)
	for i := range t {
		t[i] = slices.Delete(t[i], column, column+1)
	}
}

func (p *printer) table(t table) { p.columns(t, "  ") }

// fields prints rows of a name and a value.
func (p *printer) fields(t table) { p.columns(t, " = ") }

func (p *printer) columns(t table, gap string) {
	widths := map[int]int{}
	for _, row := range t {
		for i, cell := range row {
			row[i] = cmp.Or(escape(cell), "<none>")
			widths[i] = max(widths[i], cellsOf(row[i]))
		}
	}
	for _, row := range t {
		for i := range len(row) - 1 {
			row[i] += strings.Repeat(" ", widths[i]-cellsOf(row[i]))
		}
		fmt.Fprintln(p.w, strings.Join(row, gap))
	}
}

// section prints a table under a heading, unless it has only its column names.
func (p *printer) section(heading string, t table) {
	if len(t) > 1 {
		p.heading("%s", heading)
		p.table(t)
	}
}

// mapSection prints a map under a heading, unless it is empty.
func (p *printer) mapSection(heading string, values map[string]string) {
	var t table
	for _, key := range sortedKeys(values) {
		t.add(key, values[key])
	}
	if len(t) > 0 {
		p.heading("%s", heading)
		p.fields(t)
	}
}

func sortedKeys[V any](m map[string]V) []string { return slices.Sorted(maps.Keys(m)) }

// count returns a number with its noun, such as "1 node" or "2 nodes".
func count(n int, noun string) string {
	if n == 1 {
		return "1 " + noun
	}
	return fmt.Sprintf("%d %ss", n, noun)
}

func timestamp(t time.Time) string {
	if t.IsZero() || t.Unix() == 0 {
		return "N/A"
	}
	return t.Local().Format(time.RFC3339)
}

// when shows Unix nanoseconds as an age or, if the output is verbose, as a time.
func (s *session) when(nanos int64) string {
	age := max(0, time.Since(time.Unix(0, nanos)))
	switch {
	case s.verbose:
		return timestamp(time.Unix(0, nanos))
	case age >= 24*time.Hour:
		return fmt.Sprintf("%dd%dh ago", int(age.Hours())/24, int(age.Hours())%24)
	case age >= time.Hour:
		return fmt.Sprintf("%dh%dm ago", int(age.Hours()), int(age.Minutes())%60)
	}
	return age.Truncate(time.Second).String() + " ago"
}

func byteSize(bytes uint64) string {
	size, unit := float64(bytes), ""
	for _, larger := range []string{"KiB", "MiB", "GiB", "TiB"} {
		if size >= 1024 {
			size = size / 1024
			unit = larger
		}
	}
	if unit == "" {
		return fmt.Sprintf("%d B", bytes)
	}
	return fmt.Sprintf("%.1f %s", size, unit)
}

func mebibytes[N int | int64](n N) string {
	if n >= 10<<10 {
		return fmt.Sprintf("%.1f GiB", float64(n)/1024)
	}
	return fmt.Sprintf("%d MiB", n)
}
