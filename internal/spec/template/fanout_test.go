package template

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/shoenig/test/must"
)

func TestTemplatesThatEachCallTheNextTenTimesFail(t *testing.T) {
	var text strings.Builder
	for i := range 10 {
		fmt.Fprintf(&text, `{{define "t%d"}}%s{{end}}`, i, strings.Repeat(fmt.Sprintf(`{{template "t%d"}}`, i+1), 10))
	}
	t.Cleanup(func() { renderings.Limits = limits })
	renderings.CPU = 100 * time.Millisecond
	_, err := Template{Name: "t", Namespace: "fanning", Text: text.String() + `{{define "t10"}}{{end}}{{template "t0"}}`}.Render(t.Context(), cluster)
	must.ErrorContains(t, err, "computes for more than 100ms")
}
