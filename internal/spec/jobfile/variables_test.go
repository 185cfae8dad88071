package jobfile

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/shoenig/test/must"
)

func TestAnEmptyVariableFileIsNamed(t *testing.T) {
	path := filepath.Join(t.TempDir(), "prod.vars")
	for _, text := range []string{"", "\xef\xbb\xbf \r\n", "# image = \"a\"\n", "{}"} {
		must.NoError(t, os.WriteFile(path, []byte(text), 0o600))
		in := Input{VarFiles: []string{path}}
		must.ErrorContains(t, check(in, source(`variable "image" {}`, "", "", "")), "prod.vars: the variable file is empty")

		warnings, err := parse(t, in, source(`variable "image" { default = "a" }`, "", "", "")).Check()
		must.NoError(t, err)
		must.StrContains(t, strings.Join(warnings, "\n"), "prod.vars: the variable file is empty")
	}
	must.ErrorContains(t, check(Input{VarFiles: []string{""}}, source("", "", "", "")), "-var-file: the file's name is empty")
}
