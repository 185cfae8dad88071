package document

import (
	"fmt"
	"strings"
	"testing"

	"github.com/shoenig/test/must"
)

func TestChecks(t *testing.T) {
	deep, deepest := strings.Repeat("[", 101), strings.Repeat("[", 100)+strings.Repeat("]", 100)
	for name, c := range map[string]struct {
		check      func([]byte) *Fault
		text, want string
	}{
		"1 deepest":          {CheckHCL1, "a = " + deepest + "\nb = " + deepest, ""},
		"1 deep":             {CheckHCL1, "\na = " + deep, "2: the file is too complex"},
		"1 labels":           {CheckHCL1, strings.Repeat("a ", 101) + "{}", "1: the file is too complex"},
		"1 brackets in text": {CheckHCL1, fmt.Sprintf("a = %q # %[1]s\nb = <<E\n%[1]s\ncat <<F \nE\n", deep), ""},
		"1 no last value":    {CheckHCL1, "a = 1\nb = # later\n", "2: a value must follow"},
		"1 no inner value":   {CheckHCL1, "a {\nb =\n}", "2: a value must follow"},
		"1 padded heredoc":   {CheckHCL1, "\na = <<E \nx\nE\n", "2: a heredoc's opening marker"},
		"1 no-break space":   {CheckHCL1, "a = \"\u00a0\" # “b”\nc =\u00a01", "2: the character U+00A0"},

		"2 deepest":          {CheckHCL2, "a = " + deepest, ""},
		"2 deep":             {CheckHCL2, "\na = " + deep, "2: the file is too complex"},
		"2 brackets in text": {CheckHCL2, fmt.Sprintf("a = %q # %[1]s\nb = <<E\n%[1]s\ncat <<F \nE\n", deep), ""},
		"2 padded heredoc":   {CheckHCL2, "\na = <<-E\t\nx\nE\n", "2: a heredoc's opening marker"},
		"2 open heredoc":     {CheckHCL2, "a = <<E\nx\n", "1: the heredoc that opens here"},
		"2 exponent":         {CheckHCL2, "a = 1e99999", "1: the number's exponent"},
		"2 long text":        {CheckHCL2, "a = <<E\n" + strings.Repeat("[,]", maxTokens/2) + "\nE\n", ""},
		"2 many texts":       {CheckHCL2, strings.Repeat("a = <<E\n"+strings.Repeat("line\n", 10_000)+"E\n", 10), ""},
		"2 many lines":       {CheckHCL2, "\na = <<E\n" + strings.Repeat("line\n", 100_000) + "E\n", "2: the text that starts here is too long"},
		"2 many tokens":      {CheckHCL2, strings.Repeat(",", 8<<20), "1: the file is too complex: it may have 500000"},
		"2 no-break space":   {CheckHCL2, "a = \"\u00a0\" # “b”\nc =\u00a01", "2: the character U+00A0"},
		"2 curly quote":      {CheckHCL2, "a = “b”", "1: the character U+201C"},
		"2 unclosed quote":   {CheckHCL2, "a = \"b\nc = \"“\"", ""},

		"json curly quote":    {CheckJSON, "{\"“\":\r\n\t“b”}", "2: the character U+201C"},
		"json deepest":        {CheckJSON, deepest, ""},
		"json deep":           {CheckJSON, "\n" + deep, "2: the file is too complex"},
		"json signs in text":  {CheckJSON, `{"a": "\"` + deep + ` // 1e99999 ,}\\", "b": true}`, ""},
		"json comment":        {CheckJSON, "{\n// why\n}", "2: this is not valid JSON, which has no comments"},
		"json trailing comma": {CheckJSON, "{\n\"a\": 1,\n}", "2: this is not valid JSON, which allows no trailing comma"},
		"json exponent":       {CheckJSON, `{"a": 1e+99999}`, "1: the number's exponent"},
	} {
		t.Run(name, func(t *testing.T) {
			fault := c.check([]byte(c.text))
			if c.want == "" {
				must.Nil(t, fault)
				return
			}
			must.NotNil(t, fault)
			must.StrHasPrefix(t, c.want, fmt.Sprint(fault.Line, ": ", fault.Cause))
		})
	}
}
