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
		check      func([]byte) *fault
		text, want string
	}{
		"1 deepest":          {checkHCL1, "a = " + deepest + "\nb = " + deepest, ""},
		"1 deep":             {checkHCL1, "\na = " + deep, "2: the file is too complex"},
		"1 labels":           {checkHCL1, strings.Repeat("a ", 101) + "{}", "1: the file is too complex"},
		"1 brackets in text": {checkHCL1, fmt.Sprintf("a = %q # %[1]s\nb = <<E\n%[1]s\ncat <<F \nE\n", deep), ""},
		"1 no last value":    {checkHCL1, "a = 1\nb = # later\n", "2: a value must follow"},
		"1 no inner value":   {checkHCL1, "a {\nb =\n}", "2: a value must follow"},
		"1 padded heredoc":   {checkHCL1, "\na = <<E \nx\nE\n", "2: a heredoc's opening marker"},
		"1 no-break space":   {checkHCL1, "a = \"\u00a0\" # “b”\nc =\u00a01", "2: the character U+00A0"},

		"2 deepest":          {checkHCL2, "a = " + deepest, ""},
		"2 deep":             {checkHCL2, "\na = " + deep, "2: the file is too complex"},
		"2 brackets in text": {checkHCL2, fmt.Sprintf("a = %q # %[1]s\nb = <<E\n%[1]s\ncat <<F \nE\n", deep), ""},
		"2 padded heredoc":   {checkHCL2, "\na = <<-E\t\nx\nE\n", "2: a heredoc's opening marker"},
		"2 open heredoc":     {checkHCL2, "a = <<E\nx\n", "1: the heredoc that opens here"},
		"2 exponent":         {checkHCL2, "a = 1e99999", "1: the number's exponent"},
		"2 long text":        {checkHCL2, "a = <<E\n" + strings.Repeat("[,]", maxTokens/2) + "\nE\n", ""},
		"2 many texts":       {checkHCL2, strings.Repeat("a = <<E\n"+strings.Repeat("line\n", 10_000)+"E\n", 10), ""},
		"2 many lines":       {checkHCL2, "\na = <<E\n" + strings.Repeat("line\n", 100_000) + "E\n", "2: the text that starts here is too long"},
		"2 many tokens":      {checkHCL2, strings.Repeat(",", 8<<20), "1: the file is too complex: it may have 500000"},
		"2 no-break space":   {checkHCL2, "a = \"\u00a0\" # “b”\nc =\u00a01", "2: the character U+00A0"},
		"2 curly quote":      {checkHCL2, "a = “b”", "1: the character U+201C"},
		"2 unclosed quote":   {checkHCL2, "a = \"b\nc = \"“\"", ""},

		"json curly quote":    {checkJSON, "{\"“\":\r\n\t“b”}", "2: the character U+201C"},
		"json deepest":        {checkJSON, deepest, ""},
		"json deep":           {checkJSON, "\n" + deep, "2: the file is too complex"},
		"json tokens in text": {checkJSON, `{"a": "\"` + deep + ` // 1e99999 ,}\\", "b": true}`, ""},
		"json comment":        {checkJSON, "{\n// why\n}", "2: this is not valid JSON, which has no comments"},
		"json trailing comma": {checkJSON, "{\n\"a\": 1,\n}", "2: this is not valid JSON, which allows no trailing comma"},
		"json exponent":       {checkJSON, `{"a": 1e+99999}`, "1: the number's exponent"},
	} {
		t.Run(name, func(t *testing.T) {
			found := c.check([]byte(c.text))
			if c.want == "" {
				must.Nil(t, found)
				return
			}
			must.NotNil(t, found)
			must.StrHasPrefix(t, c.want, fmt.Sprint(found.line, ": ", found.cause))
		})
	}
}
